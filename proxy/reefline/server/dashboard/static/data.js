// The proxy's answers, kept fresh. A view asks for what the address names and draws whatever has come so far,
// so a slow answer can never land under another choice.

import { address, complete } from "./address.js";

const POLL_MS = 1500,
  PULSE_TIMEOUT_MS = 4000,
  TIMEOUT_MS = 60000,
  KEPT = 40,
  TOKEN = "reefline-token";
const answers = new Map();
let redraw = () => {};

export const proxy = { state: "connecting", message: "", version: "" };

// The token leaves the address at once, so that it stays out of bookmarks, links and screenshots.
export function takeToken() {
  const { token } = address();
  if (!token) return;
  localStorage.setItem(TOKEN, token);
  complete({ token: undefined });
  answers.clear();
}

async function ask(path, timeout) {
  const headers = { "X-Reefline-Token": localStorage.getItem(TOKEN) ?? "" };
  const reply = await fetch(path, { headers, signal: AbortSignal.timeout(timeout) });
  const text = await reply.text();
  if (!reply.ok) throw Object.assign(new Error(JSON.parse(text).error.message), { status: reply.status });
  return text;
}

/** `{ value, error }`, with neither at first. It is asked for again when `version` changes, or after a failure. */
export function get(view, parameters = {}, version = "") {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  const path = `api/${view}?${new URLSearchParams(given)}`;
  const answer = answers.get(path) ?? {};
  answers.delete(path);
  answers.set(path, answer);
  if (answers.size > KEPT) answers.delete(answers.keys().next().value);
  if (!answer.loading && answer.version !== version) load(answer, path, version);
  return answer;
}

async function load(answer, path, version) {
  Object.assign(answer, { loading: true, version });
  try {
    const text = await ask(path, TIMEOUT_MS);
    if (text !== answer.text) Object.assign(answer, { text, value: JSON.parse(text) });
    answer.error = undefined;
  } catch (error) {
    answer.error = error.status ? error.message : "Reefline does not answer";
  }
  answer.loading = false;
  redraw();
}

export async function checkPulse() {
  try {
    const { end } = JSON.parse(await ask("api/pulse", PULSE_TIMEOUT_MS));
    // A period's start moves with the clock, so its totals also change while the journal does not.
    Object.assign(proxy, { state: "live", message: "", version: `${end} ${Math.floor(Date.now() / 60000)}` });
    for (const answer of answers.values()) if (answer.error) answer.version = undefined;
  } catch (error) {
    const state = error.status === 401 ? "locked" : error.status ? "failing" : "not answering";
    Object.assign(proxy, { state, message: error.status ? error.message : "" });
    if (state === "locked") answers.clear();
  }
  redraw();
}

export async function keepFresh(draw) {
  redraw = draw;
  await checkPulse();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden) await checkPulse();
  }
}
