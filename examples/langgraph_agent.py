"""A LangGraph agent. Run it in a project: python langgraph_agent.py "YOUR QUESTION"."""

import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import reefline


def read_file(path: str) -> str:
    """Read a text file of the project."""
    file = Path(path).resolve()
    return file.read_text() if file.is_relative_to(Path.cwd()) and file.is_file() else "There is no such file."


with reefline.Proxy() as proxy:
    tools = [read_file, proxy.recall]
    model = ChatOpenAI(model="gpt-5.5", base_url=proxy.openai_url).bind_tools(tools)

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    state = graph.compile().invoke({"messages": [("user", sys.argv[1])]})

print(state["messages"][-1].text)
print(f"{proxy.totals.requests} requests, {proxy.totals.reliefs} reliefs")
