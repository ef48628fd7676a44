// Talks to the daemon. The session is in this origin's storage, which no other port on the host can read.

const SESSION = "ranklog-session";

class DaemonError extends Error {
  fromDaemon = true;

  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} route @param {{ query?: Query, method?: string, secret?: string | null }} options */
async function request(route, { query = {}, method = "GET", secret = localStorage.getItem(SESSION) } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, String(value)]));
  let response, body;
  try {
    response = await fetch(`ui/${route}?${new URLSearchParams(pairs)}`, { method, headers: { Authorization: `Bearer ${secret}` } });
    body = await response.blob();
  } catch {
    throw new DaemonError("The daemon does not answer. This is the last that it said.", 0);
  }
  if (response.ok) return body;
  const /** @type {Refusal} */ refusal = await body.text().then(JSON.parse).catch(() => ({}));
  throw new DaemonError(typeof refusal.detail === "string" ? refusal.detail : `HTTP ${response.status}`, response.status);
}

/** @type {<R extends keyof Routes>(route: R, query?: Routes[R]["query"]) => Promise<Routes[R]["reply"]>} */
export const get = async (route, query) => JSON.parse(await (await request(route, { query })).text());

/** @param {Place} run @param {StoredBlob} file */
export const getBlob = (run, { sha256 }) => request("blob", { query: { ...run, sha256 } });

export const isSignedIn = () => localStorage.getItem(SESSION) !== null;

export async function signIn(/** @type {string} */ secret) {
  const reply = await request("session", { method: "POST", secret: encodeURIComponent(secret.trim()) });
  localStorage.setItem(SESSION, /** @type {SignedIn} */ (JSON.parse(await reply.text())).session);
}

export async function signOut() {
  await request("session", { method: "DELETE" }).catch(() => {});
  localStorage.removeItem(SESSION);
}
