// An agent on the Vercel AI SDK that can read files. It knows nothing of Reefline.
import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const read = tool({
  description: "Read a file.",
  inputSchema: z.object({ path: z.string() }),
  execute: async ({ path }) => readFileSync(path, "utf8"),
});
const { text } = await generateText({
  model: openai("gpt-5.5"),
  prompt: "Read the part files, then report.",
  tools: { read },
  stopWhen: stepCountIs(70),
});
console.log(text);
