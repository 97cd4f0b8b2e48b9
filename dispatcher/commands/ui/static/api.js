// Calls `hubq ui`, with the key from the link that it printed.

export class Problem extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

export function takeKeyFromLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return false;
  localStorage.setItem("key", key);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

export async function request(name, body, signal = AbortSignal.timeout(12000)) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("key")}` };
  let response;
  try {
    response = await fetch(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(body), signal });
  } catch {
    throw new Problem("stopped", "");
  }
  if (response.ok) return response;
  const { problem, message } = await response.json().catch(() => ({}));
  throw new Problem(problem ?? "failed", message ?? `HTTP ${response.status}`);
}

export async function call(name, body = {}) {
  return (await request(name, body)).json();
}
