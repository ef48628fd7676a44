// Talks to the daemon. The session is in this origin's storage, which no other port on the host can read.

const SESSION = "ranklog-session";
const PATIENCE = 60_000;

/** This tab's own, so that all it shows and changes is one user's, even while another tab signs in anew. */
let session = localStorage.getItem(SESSION);

class DaemonError extends Error {
  fromDaemon = true;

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
async function request(route, { query = {}, method = "GET", body, secret = session, patience = PATIENCE } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, String(value)]),
  );
  const headers = { Authorization: `Bearer ${secret}`, ...(body && { "Content-Type": "application/json" }) };
  let response;
  let content;
  try {
    const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(patience) };
    response = await fetch(`ui/${route}?${new URLSearchParams(pairs)}`, options);
    content = await response.blob();
  } catch {
    throw new DaemonError("The daemon does not answer. If it has stopped, `ranklog ui` starts it again.", 0);
  }
  if (response.ok) return content;
  /** @type {Refusal} */
  const refusal = await content
    .text()
    .then(JSON.parse)
    .catch(() => ({}));
  throw new DaemonError(refusal.detail ?? `HTTP ${response.status}`, response.status);
}

/** @param {Promise<Blob>} reply */
const parsed = async (reply) => JSON.parse(await (await reply).text());

/** @type {<R extends keyof Reads>(route: R, query?: Reads[R]["query"]) => Promise<Reads[R]["reply"]>} */
export const get = (route, query) => parsed(request(route, { query }));

/**
 * @type {Change}
 */
export const post = (route, query, body) => parsed(request(route, { query, body, method: "POST" }));

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 * @param {number} [most] bytes
 */
export const getBlob = (run, { sha256 }, most) =>
  request("blob", { query: { run, sha256, most }, patience: 10 * PATIENCE });

export const isSignedIn = () => session !== null;

/** Take up what another tab has done, and return whether it has signed in or out. */
export function followOtherTabs() {
  const before = session;
  session = localStorage.getItem(SESSION);
  return session !== before;
}

/** @param {string | null} secret */
const end = (secret) => secret && request("session", { method: "DELETE", secret }).catch(() => {});

/**
 * @param {string} secret
 * @param {boolean} token whether it is an account's, and not a link's code
 */
export async function signIn(secret, token) {
  const options = {
    method: "POST",
    query: { token },
    secret: encodeURIComponent(secret.trim()),
    patience: PATIENCE / 6,
  };
  /** @type {SignedIn} */
  const reply = await parsed(request("session", options));
  const replaced = localStorage.getItem(SESSION);
  session = reply.session;
  localStorage.setItem(SESSION, session);
  await end(replaced); // nobody could sign it out later
}

/** At once, whether or not the daemon answers. */
export function signOut() {
  followOtherTabs();
  end(session);
  session = null;
  localStorage.removeItem(SESSION);
}
