// Requests to the service, with the API token if the reader has entered one. It is kept for as long as the tab.

const PATIENCE_MS = 10_000;

export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const rememberToken = (token) => sessionStorage.setItem("token", token.trim());

// A POST if there is a body. A failure is thrown, with the service's own words if it gave any.
export async function ask(path, parameters = {}, body = undefined) {
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
