"""A message for each type of block that providers document, with the blocks that it must be read as.

A block is written as its kind, followed by its flags: `result+sealed+error`.
"""

LOG = "12 tests passed"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAGQAAAAyCAIAAAAlV+npAAAAAElFTkSuQmCC"
URL = f"data:image/png;base64,{PNG}"
TEXT = {"type": "text", "text": LOG}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": LOG}}
FOUND = {"type": "search_result", "title": "Notes", "source": "kb/7", "content": [TEXT]}
REFERENCE = {"type": "tool_reference", "tool_name": "deploy"}
CITATION = {"type": "char_location", "document_index": 0, "start_char_index": 0, "end_char_index": 2}


def says(role, *parts, **fields):
    return {"role": role, "content": list(parts), **fields}


def model(type, **fields):
    return says("assistant", {"type": type, **fields})


def answer(*parts, **fields):
    return says("user", {"type": "tool_result", "tool_use_id": "c", "content": list(parts), **fields})


def hosted(type, **content):
    return model(type, tool_use_id="c", content=content)


def item(type, **fields):
    return {"type": type, "id": "i", **fields}


def paired(type, **fields):
    return item(type, call_id="c", **fields)


def gemini(role, **part):
    return {"role": role, "parts": [part]}


ANTHROPIC = [
    (says("user", TEXT, IMAGE, DOCUMENT), "user media media+citable+document"),
    (says("user", FOUND, TEXT), "media+citable+document user"),
    (says("user", {"type": "container_upload", "file_id": "f"}, TEXT), "opaque user"),
    ({"role": "user", "content": "Go on."}, "user"),
    (model("text", text=LOG, citations=[CITATION]), "prose+cites"),
    (model("thinking", thinking="Hm.", signature="s"), "thinking"),
    (model("redacted_thinking", data="d"), "thinking"),
    (model("tool_use", id="c", name="run", input={"n": 1}), "call"),
    (answer(), "result"),
    (answer(TEXT, IMAGE, is_error=True), "result+error media"),
    (answer(TEXT, status="failed"), "result+error"),
    (answer(TEXT, status="running"), "result+running"),
    (answer({"type": "browser_state", "tabs": []}, TEXT), "result+sealed result"),
    (answer(FOUND, FOUND), "result+citable"),
    (answer(REFERENCE), "opaque"),
    (model("server_tool_use", id="c", name="web_search", input={"query": "q"}), "call"),
    (model("web_search_tool_result", tool_use_id="c", content=[{"encrypted_content": "e"}]), "result+sealed+citable"),
    (hosted("web_fetch_tool_result", error_code="unavailable"), "result+error+sealed+citable"),
    (hosted("advisor_tool_result", text=LOG), "result+sealed"),
    (hosted("code_execution_tool_result", stdout=LOG, return_code=0), "result+sealed"),
    (hosted("bash_code_execution_tool_result", stdout=LOG, return_code=2), "result+error+sealed"),
    (hosted("text_editor_code_execution_tool_result", content=LOG), "result+sealed"),
    (hosted("tool_search_tool_result", tool_references=[REFERENCE]), "opaque"),
    (model("mcp_tool_use", id="c", name="find", server_name="docs", input={}), "call"),
    (model("mcp_tool_result", tool_use_id="c", content=[TEXT, TEXT]), "result"),
    (model("mcp_tool_result", tool_use_id="c", content=[IMAGE]), "result+sealed"),
    (model("mcp_tool_listing", mcp_server_name="docs", tools=[]), "opaque"),
    (model("fallback", to={"model": "m"}), "prose+sealed"),
    (model("compaction", content="So far."), "opaque"),
    (says("system", TEXT, {"type": "tool_addition", "tool": REFERENCE}), "system opaque"),
    (says("system", {"type": "tool_removal", "tool": REFERENCE}), "opaque"),
    (says("system", output_config={"effort": "max"}), "opaque"),
    (says("system", TEXT, output_config={"effort": "max"}), "opaque"),
]
FUNCTION = {"name": "run", "arguments": '{"n": 1}'}
CHAT = [
    (says("system", TEXT), "system"),
    (says("user", TEXT, {"type": "image_url", "image_url": {"url": URL}}), "user media"),
    (says("user", {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}), "media+document"),
    (says("user", {"type": "file", "file": {"file_id": "f"}}), "media+document"),
    (says("user", {"type": "document_url", "document_url": "http://x.example/a.pdf"}), "media+document"),
    (model("refusal", refusal="No."), "prose"),
    (says("assistant", {"type": "thinking", "thinking": [TEXT]}, TEXT), "thinking prose"),
    (says("assistant", TEXT, reasoning_content="Hm."), "thinking prose"),
    (says("assistant", tool_calls=[{"id": "c", "type": "function", "function": FUNCTION}]), "call"),
    (says("assistant", tool_calls=[{"id": "c", "type": "custom", "custom": {"name": "x", "input": "y"}}]), "call"),
    (says("assistant", function_call=FUNCTION), "call"),
    ({"role": "tool", "tool_call_id": "c", "content": LOG}, "result"),
    ({"role": "function", "name": "run", "content": LOG}, "result"),
]
MCP = {"name": "find", "server_label": "docs", "arguments": "{}"}
INPUT_TEXT = {"type": "input_text", "text": LOG}
RESPONSES = [
    (says("user", INPUT_TEXT, {"type": "input_image", "image_url": URL}, type="message"), "user media"),
    (says("user", {"type": "input_file", "file_id": "f"}, {"type": "input_audio"}), "media+document media+document"),
    (says("user", {"type": "input_video_reference", "video_id": "v"}), "opaque"),
    (says("assistant", {"type": "output_text", "text": LOG}, {"type": "refusal", "refusal": "No."}), "prose prose"),
    (item("reasoning", summary=[TEXT], encrypted_content="e"), "thinking"),
    (paired("function_call", **FUNCTION, namespace="n", **{"async": True}), "call"),
    (paired("function_call_output", output=[INPUT_TEXT, INPUT_TEXT]), "result result"),
    (paired("custom_tool_call", name="exec", input="1"), "call"),
    (paired("custom_tool_call_output", output=LOG), "result"),
    (paired("shell_call", action={"commands": ["ls"]}), "call"),
    (paired("shell_call_output", output=[{"stdout": LOG, "stderr": "", "outcome": {"exit_code": 0}}]), "result result"),
    (paired("local_shell_call", action={"command": ["ls"]}), "call"),
    (item("local_shell_call_output", output=LOG), "result"),
    (paired("apply_patch_call", operation={"path": "a"}), "call"),
    (paired("apply_patch_call_output", output=LOG, status="failed"), "result+error"),
    (paired("computer_call", action={"type": "click"}, pending_safety_checks=[]), "call"),
    (paired("computer_call_output", output={"type": "computer_screenshot", "image_url": URL}), "media+sealed"),
    (paired("clock_call"), "call"),
    (paired("clock_call_output", output=LOG), "result"),
    (paired("program", code="run()", fingerprint="f"), "call"),
    (paired("program_output", result=LOG), "result"),
    (paired("multi_agent_call", action="list_agents", arguments="{}"), "call"),
    (paired("multi_agent_call_output", output=[{"type": "output_text", "text": LOG}]), "result+sealed"),
    (item("agent_message", author="a", recipient="b", content=[INPUT_TEXT]), "opaque"),
    (paired("video_metadata_call", video_id="v"), "call"),
    (paired("video_metadata_call_output", output={"width": 9}), "result+sealed"),
    (paired("video_read_call", start_seconds=0), "call"),
    (paired("video_read_call_output", output={"frames": [{"image_url": URL}]}), "result+sealed"),
    (item("web_search_call", action={"query": "q"}, status="failed"), "call result+error+sealed"),
    (item("file_search_call", queries=["q"], results=[{"text": LOG}, {"text": LOG}]), "call result result"),
    (item("code_interpreter_call", code="1", outputs=[{"logs": LOG}, {"url": "u"}]), "call result result+sealed"),
    (item("image_generation_call", result=PNG), "call media+sealed"),
    (item("mcp_call", **MCP, output=LOG), "call result"),
    (item("mcp_call", **MCP, error={"message": "Down"}), "call result+error+sealed"),
    (item("mcp_approval_request", **MCP), "call"),
    (item("mcp_approval_response", approval_request_id="r", approve=True), "result+sealed+running"),
    (item("mcp_approval_response", approval_request_id="r", approve=False, reason="Not on Fridays."), "opaque"),
    (item("mcp_call", **MCP, output=LOG, approval_request_id="r"), "result"),
    (item("mcp_list_tools", server_label="docs", tools=[]), "opaque"),
    (paired("tool_search_call", arguments={}), "opaque"),
    (paired("tool_search_output", tools=[]), "opaque"),
    (item("additional_tools", role="developer", tools=[]), "opaque"),
    (item("configuration_update", reasoning={"effort": "high"}), "opaque"),
    (item("current_time_reminder", current_time="noon"), "thinking"),
    (item("reasoning_deadline", deadline="noon"), "thinking"),
    (item("compaction", encrypted_content="e" * 300), "opaque"),
    (item("compaction_trigger"), "opaque"),
    (item("item_reference", id="rs_1"), "thinking"),
    (item("item_reference", id="msg_1"), "opaque"),
]
INLINE = {"mimeType": "image/png", "data": PNG}
GEMINI = [
    (gemini("user", text=LOG), "user"),
    (gemini("model", text="Hm.", thought=True), "thinking"),
    (gemini("model", thoughtSignature="c2ln"), "thinking"),
    (gemini("user", inlineData=INLINE), "media"),
    (gemini("model", inlineData=INLINE), "media+sealed"),
    (gemini("user", fileData={"mimeType": "video/mp4", "fileUri": "files/1"}), "media+document"),
    (gemini("model", functionCall={"name": "run", "args": {"n": 1}}), "call"),
    (gemini("user", functionResponse={"name": "run", "response": {"error": LOG}}), "result+error"),
    (
        gemini("user", function_response={"name": "run", "response": {"a": [1]}, "will_continue": True}),
        "result+running",
    ),
    (gemini("user", functionResponse={"name": "run", "parts": [{"inlineData": INLINE}]}), "result media"),
    (gemini("model", executableCode={"language": "PYTHON", "code": "1"}), "call"),
    (gemini("model", codeExecutionResult={"outcome": "OUTCOME_FAILED", "output": LOG}), "result+error+sealed"),
    (gemini("model", toolCall={"id": "c", "toolType": "GOOGLE_SEARCH_WEB", "args": {}}), "call"),
    (gemini("model", tool_response={"id": "c", "response": {"a": 1}}), "result+sealed"),
    (gemini("user", audioTranscription={"text": LOG}), "opaque"),
]
PICTURE = {"image": {"format": "png", "source": {"bytes": PNG}}}
SEARCHED = {"searchResult": {"source": "kb/7", "title": "Notes", "content": [{"text": LOG}]}}


def tool_result(*parts, **fields):
    return says("user", {"toolResult": {"toolUseId": "c", "content": list(parts), **fields}})


CONVERSE = [
    (says("user", {"text": LOG}, {"cachePoint": {"type": "default"}}, PICTURE), "user media"),
    (says("user", {"document": {"name": "a", "source": {"text": LOG}}}), "media+citable+document"),
    (says("user", {"video": {"source": {"s3Location": {}}}}, {"audio": {}}), "media+document media+document"),
    (says("user", {"guardContent": {"text": {"text": LOG}}}, SEARCHED), "user media+citable+document"),
    (says("assistant", {"reasoningContent": {"redactedContent": "AAAA"}}), "thinking"),
    (says("assistant", {"citationsContent": {"content": [{"text": LOG}], "citations": []}}), "prose+cites"),
    (says("assistant", {"toolUse": {"toolUseId": "c", "name": "run", "input": {}}}), "call"),
    (tool_result({"text": LOG}, {"json": {"n": 1}}, PICTURE, status="error"), "result+error result+error media"),
    (tool_result(SEARCHED), "media+sealed+citable+document"),
    (says("system", {"toolAddition": {}}, {"toolRemoval": {}}), "opaque opaque"),
]
OLLAMA = [
    ({"role": "user", "content": LOG, "images": [PNG]}, "user media"),
    ({"role": "assistant", "thinking": "Hm.", "tool_calls": [{"function": {"name": "run"}}]}, "thinking call"),
    ({"role": "tool", "content": LOG, "images": [PNG]}, "result media"),
]
EXAMPLES = {
    "anthropic": ANTHROPIC,
    "chat": CHAT,
    "responses": RESPONSES,
    "gemini": GEMINI,
    "converse": CONVERSE,
    "ollama": OLLAMA,
}
