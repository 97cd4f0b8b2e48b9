// Turns figures and times into words.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export function length(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const first = Math.min(UNITS.findIndex(([, size]) => whole >= size) >>> 0, UNITS.length - 1);
  const [[unit, size], [smaller, part] = []] = UNITS.slice(first);
  const rest = smaller ? Math.floor((whole % size) / part) : 0;
  return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${smaller}` : ""}`;
}

export function ago(time) {
  return `${length((Date.now() - Date.parse(time)) / 1000).split(" ")[0]} ago`;
}

export function moment(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function number(value) {
  return value.toLocaleString(undefined, value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

export function counted(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function sentence(text) {
  return text && `${text.startsWith("hubq") ? "h" : text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
}

export function sum(items, valueOf) {
  return items.reduce((total, each) => total + valueOf(each), 0);
}

export function percent(part, whole) {
  return `${whole ? (100 * part) / whole : 0}%`;
}
