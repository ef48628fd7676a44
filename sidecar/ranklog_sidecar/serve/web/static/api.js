// Talks to the daemon. The session is in this origin's storage, which no other port on the host can read.

const SESSION = "ranklog-session";
const PATIENCE_MS = 60_000;
const BLOB_PATIENCE_MS = 600_000;
const SIGN_IN_PATIENCE_MS = 10_000;

/** The statuses that the page tells apart. */
export const STATUS = { noAnswer: 0, unauthorized: 401, notFound: 404, unavailable: 503 };

/** This tab's own, so that all it shows and changes is one user's, even while another tab signs in anew. */
let session = localStorage.getItem(SESSION);

export class DaemonError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} route
 * @param {RequestOptions} options
 */
async function request(route, { query = {}, method = "GET", body, secret = session, patience = PATIENCE_MS } = {}) {
  const url = `ui/${route}?${parametersOf(query)}`;
  /** @type {Record<string, string>} */
  const headers = { Authorization: `Bearer ${secret}` };
  if (body) headers["Content-Type"] = "application/json";
  let response;
  let content;
  try {
    response = await fetch(url, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(patience) });
    content = await response.blob();
  } catch {
    const message = "The daemon does not answer. If it has stopped, `ranklog ui` starts it again.";
    throw new DaemonError(message, STATUS.noAnswer);
  }
  if (response.ok) return content;
  /** @type {Refusal} */
  const refusal = await parsed(content).catch(() => ({}));
  throw new DaemonError(refusal.detail ?? `HTTP ${response.status}`, response.status);
}

/**
 * A list repeats its name for each item. What is null or undefined is left out.
 * @param {Query} query
 */
function parametersOf(query) {
  const parameters = new URLSearchParams();
  for (const [name, given] of Object.entries(query)) {
    if (given === null || given === undefined) continue;
    for (const value of [given].flat()) parameters.append(name, String(value));
  }
  return parameters;
}

/** @param {Blob} content */
const parsed = async (content) => JSON.parse(await content.text());

/** @type {<R extends keyof Reads>(route: R, query?: Reads[R]["query"]) => Promise<Reads[R]["reply"]>} */
export const get = (route, query) => request(route, { query }).then(parsed);

/** @type {Change} */
export const post = (route, query, body) => request(route, { query, body, method: "POST" }).then(parsed);

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 * @param {number} [most] bytes
 */
export const getBlob = (run, { sha256 }, most) =>
  request("blob", { query: { run, sha256, most }, patience: BLOB_PATIENCE_MS });

export const isSignedIn = () => session !== null;

/** Take up what another tab has done, and return whether it has signed in or out. */
export function followOtherTabs() {
  const before = session;
  session = localStorage.getItem(SESSION);
  return session !== before;
}

/** @param {string | null} secret */
async function endSession(secret) {
  if (!secret) return;
  await request("session", { method: "DELETE", secret }).catch(() => {});
}

/**
 * @param {string} secret
 * @param {boolean} token whether it is an account's, and not a link's code
 */
export async function signIn(secret, token) {
  const options = {
    method: "POST",
    query: { token },
    secret: encodeURIComponent(secret.trim()),
    patience: SIGN_IN_PATIENCE_MS,
  };
  /** @type {SignedIn} */
  const reply = await request("session", options).then(parsed);
  const replaced = localStorage.getItem(SESSION);
  session = reply.session;
  localStorage.setItem(SESSION, session);
  await endSession(replaced); // Nobody could sign it out later.
}

/** At once, whether or not the daemon answers. */
export function signOut() {
  followOtherTabs();
  endSession(session);
  session = null;
  localStorage.removeItem(SESSION);
}
