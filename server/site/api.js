// Requests to the server. The token is kept in this origin's storage: a cookie would go to every port of the host.

const TOKEN = "collstream.token";

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => (value ? localStorage.setItem(TOKEN, value) : localStorage.removeItem(TOKEN)),
};

export class ApiError extends Error {
  /** A status of 0 is no response at all. */
  constructor(status, body) {
    super(body.error);
    this.status = status;
    this.body = body;
  }
}

/** `query` may hold lists, and leaves out null. */
export async function request(path, { query = {}, method = "GET", body, signal } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response, answer;
  try {
    const url = pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
    response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) });
    answer = await response.json();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError(0, { error: "the server did not answer" });
  }
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  if (!response.ok) throw new ApiError(response.status, answer);
  return answer;
}

/** Calls `load` now and then again after each rest, while the tab shows. The function returned calls it at once. */
export function poll(signal, seconds, load) {
  let wake = () => {};
  let again = false;
  document.addEventListener("visibilitychange", () => wake(), { signal });
  (async () => {
    while (!signal.aborted) {
      again = false;
      if (!document.hidden) await load().catch((error) => signal.aborted || reportError(error));
      if (again) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, 1000 * seconds);
      });
    }
  })();
  return () => {
    again = true;
    wake();
  };
}
