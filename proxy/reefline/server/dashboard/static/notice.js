// Whether the proxy answers, and what to do when there is nothing to show.

import { proxy } from "./data.js";
import { byId, html, show } from "./dom.js";

const code = (text) => html("code", {}, text);
const said = (title, ...text) => [html("h2", {}, title), html("p", {}, text)];

function locked() {
  return said(
    "This page needs its token",
    ["Run ", code("reefline status"), " and open the dashboard link that it prints. "],
    [
      "The token changes each time Reefline starts. A caller opens ",
      code("#token=TOKEN"),
      " with its own access token.",
    ],
  );
}

function empty() {
  const base = location.origin + location.pathname.replace(/\/_reefline\/.*/, "");
  const variables = [`ANTHROPIC_BASE_URL=${base}`, `OPENAI_BASE_URL=${base}/v1`, `GOOGLE_GEMINI_BASE_URL=${base}`];
  return [
    said("No requests yet", "Set your agent's base URL, and its conversations appear here:"),
    html("pre", {}, variables.join("\n")),
    html("p", {}, "If this proxy has access tokens, ", code("/t/TOKEN"), " goes straight after the port."),
  ];
}

export function drawNotice(totals) {
  show(byId("live"), proxy.state);
  byId("live").className = proxy.state === "live" ? "live" : "";
  const stale = totals.value ? " What you see may be out of date." : "";
  const notices = {
    locked,
    failing: () => said("Reefline cannot read its journal", `${proxy.message}.${stale}`),
    "not answering": () => said("Reefline does not answer", `This page keeps trying.${stale}`),
    live: () => (totals.error ? said("The totals cannot be read", totals.error) : totals.value?.empty && empty()),
  };
  show(byId("notice"), notices[proxy.state]?.());
}
