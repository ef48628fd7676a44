// Talks to the daemon. The session is in this origin's storage, which no other port on the host can read.

const SESSION = "ranklog-session";
const PATIENCE = 60_000;

class DaemonError extends Error {
  fromDaemon = true;

  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} route @param {{ query?: Query, method?: string, body?: object, secret?: string | null, patience?: number }} options */
async function request(route, { query = {}, method = "GET", body, secret = localStorage.getItem(SESSION), patience = PATIENCE } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, String(value)]));
  const headers = { Authorization: `Bearer ${secret}`, ...(body && { "Content-Type": "application/json" }) };
  let response, content;
  try {
    const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(patience) };
    response = await fetch(`ui/${route}?${new URLSearchParams(pairs)}`, options);
    content = await response.blob();
  } catch {
    throw new DaemonError("The daemon does not answer. If it has stopped, `ranklog ui` starts it again.", 0);
  }
  if (response.ok) return content;
  const /** @type {Refusal} */ refusal = await content.text().then(JSON.parse).catch(() => ({}));
  throw new DaemonError(refusal.detail ?? `HTTP ${response.status}`, response.status);
}

const parsed = async (/** @type {Promise<Blob>} */ reply) => JSON.parse(await (await reply).text());

/** @type {<R extends keyof Reads>(route: R, query?: Reads[R]["query"]) => Promise<Reads[R]["reply"]>} */
export const get = (route, query) => parsed(request(route, { query }));

/** @type {<R extends keyof Changes>(route: R, query: Changes[R]["query"], body?: Labels) => Promise<Changes[R]["reply"]>} */
export const post = (route, query, body) => parsed(request(route, { query, body, method: "POST" }));

/** @param {Reference} run @param {StoredBlob} file @param {number} [most] bytes */
export const getBlob = (run, { sha256 }, most) => request("blob", { query: { run, sha256, most }, patience: 10 * PATIENCE });

export const isSignedIn = () => localStorage.getItem(SESSION) !== null;

/** @param {string} secret @param {boolean} token whether it is an account's, and not a link's code */
export async function signIn(secret, token) {
  const options = { method: "POST", query: { token }, secret: encodeURIComponent(secret.trim()), patience: PATIENCE / 6 };
  localStorage.setItem(SESSION, /** @type {SignedIn} */ (await parsed(request("session", options))).session);
}

/** At once, whether or not the daemon answers. */
export function signOut() {
  request("session", { method: "DELETE" }).catch(() => {});
  localStorage.removeItem(SESSION);
}
