// Figures, times and names as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const short = (number) => compact.format(number);
export const full = (number) => number.toLocaleString("en");
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const plural = (count, noun) => `${full(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dotted = (...parts) => visible(parts.filter(Boolean).join(" · "));

export function when(seconds, exact = false) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit", second: exact ? "2-digit" : undefined });
}

/** Spell out what would be invisible or would reorder the text around it. */
export const visible = (text) =>
  text.replace(
    /(?!\r\n)[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export const nameOf = (conversation) =>
  visible(conversation.project || conversation.agent || conversation.model || "Unnamed");
