// The view lives in the address's fragment, so that reloading, Back and links all work.

export const OTHER = "other"; // stands for a conversation: the requests that belong to none
export const AGES = { "1h": 3600, "24h": 86400, "7d": 604800, "30d": 2592000 };
// Choosing something forgets what was chosen inside it.
const LEVELS = [["conversation", "caller"], ["request"], ["cut", "message"], ["start", "end"]];

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function fragment(view) {
  const given = Object.entries(view).filter(([, value]) => value !== undefined && value !== "");
  return `#${String(new URLSearchParams(given)).replaceAll("%3A", ":")}`;
}

export function link(changes) {
  const view = address();
  const level = LEVELS.findIndex((names) => names.some((name) => name in changes));
  for (const name of level < 0 ? [] : LEVELS.slice(level).flat()) delete view[name];
  return fragment({ ...view, ...changes });
}

/** Fill in what the address left open, with no step in the browser's history. */
export const complete = (changes) => history.replaceState(null, "", fragment({ ...address(), ...changes }));

export const go = (changes) => location.assign(link(changes));
export const move = (changes) => location.replace(link(changes));
