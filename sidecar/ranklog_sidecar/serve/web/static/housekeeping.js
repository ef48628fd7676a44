// The windows that change a run: its labels, a request to stop, its deletion, and who may read its project.

import { go, partsOf } from "./address.js";
import { get, post, STATUS } from "./api.js";
import { h } from "./dom.js";
import { dialog, withCode } from "./widgets.js";
import { count, leftOut } from "./words.js";

const LONGEST_NAME = 256;
const LONGEST_NOTES = 16_384;

/**
 * @param {Me} me
 * @param {Reference} run
 */
export function mayChange(me, run) {
  const [owner] = partsOf(run);
  const [localUser] = me.local;
  return me.user === owner || me.user === localUser;
}

/**
 * It stays open, with the daemon's reason, if the change is refused.
 * @param {string} title
 * @param {Child} content
 * @param {HTMLButtonElement} button
 * @param {() => Promise<unknown>} act
 */
function ask(title, content, button, act) {
  const refusal = h("p.refusal", { role: "alert" });
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    await act().then(onDone, (error) => refusal.replaceChildren(...withCode(error.message)));
    button.disabled = false;
  }
  function onDone() {
    box.close();
    go({}); // This makes the page ask the daemon again at once.
  }
  const cancel = h("button", { type: "button", onclick: () => box.close() }, "Cancel");
  const box = dialog(title, h("form.stack", { onsubmit }, content, refusal, h("div.row.end", cancel, button)));
  const firstControl = box.querySelector("input") ?? cancel;
  firstControl.focus();
}

/**
 * Only what the viewer has changed is sent, so a tag with a comma in it survives a new name.
 * @param {Reference} run
 * @param {RunDetail} detail
 */
export function editRun(run, detail) {
  const name = h("input", { defaultValue: detail.name, required: true, maxLength: LONGEST_NAME });
  const tags = h("input", { defaultValue: detail.tags.join(", ") });
  const notes = h("textarea", { defaultValue: detail.notes ?? "", rows: 5, maxLength: LONGEST_NOTES });
  /** @param {HTMLInputElement | HTMLTextAreaElement} field */
  const changed = (field) => (field.value === field.defaultValue ? undefined : field.value);
  const fields = [
    h("label.field", "Name", name),
    h("label.field", "Tags, with commas between them", tags),
    h("label.field", "Notes", notes),
  ];
  function save() {
    const typedTags = changed(tags)?.split(",");
    const newTags = typedTags?.filter((each) => each.trim());
    return post("edit", { run }, { name: changed(name), notes: changed(notes), tags: newTags });
  }
  ask("Edit the run", fields, h("button.main", "Save"), save);
}

/**
 * @param {Reference} run
 * @param {string} name
 */
export function stopRun(run, name) {
  const effect = withCode(
    "This sets `run.should_stop` in every rank. The job stops only if its script, or its adapter, reads that.",
  );
  ask(`Ask ${name} to stop?`, h("p", effect), h("button.main", "Ask it to stop"), () => post("stop", { run }));
}

/**
 * What would be lost with a run, as lines of text.
 * @param {Reference} run
 */
async function onlyCopies(run) {
  const overview = await get("run", { run });
  const backends = Object.entries(overview.run.backends);
  if (!backends.length) return ["It has no backend, so this is its only copy."];
  const lines = [];
  for (const [name, backend] of backends) {
    if (backend.state !== "delivered") lines.push(`It is not delivered to ${name} yet.`);
    const lacking = backend.only_in_journal ?? [];
    for (const item of lacking) lines.push(`Only in the journal, and not on ${name}: ${leftOut(item)}`);
  }
  return lines;
}

/**
 * @param {Reference[]} runs
 * @param {(run: Reference) => string | undefined} nameOf
 * @param {(gone: Reference[]) => void} onRemoval
 */
export function removeRuns(runs, nameOf, onRemoval) {
  /** @param {Reference} run */
  const words = (run) => nameOf(run) ?? partsOf(run)[1];
  const items = runs.map((run) => h("li", words(run)));
  const button = h("button.danger", { disabled: true }, "Delete");
  const warnings = runs.map(async (run, n) => {
    const lines = await onlyCopies(run);
    for (const line of lines) items[n].append(h("div.refusal", withCode(line)));
  });
  // A run that cannot be read can still be deleted.
  Promise.allSettled(warnings).then(() => {
    button.disabled = false;
  });
  const content = [
    h("ul", items),
    h(
      "p",
      "The values and files are deleted for good, whether or not they are delivered. " +
        "What the backends have stays there.",
    ),
  ];
  ask(`Delete ${count(runs.length, "run")}?`, content, button, async () => {
    /** @type {Reference[]} */
    const gone = [];
    /** @type {string[]} */
    const refusals = [];
    for (const run of runs) {
      await removeIfThere(run).then(
        () => gone.push(run),
        (error) => refusals.push(`${words(run)}: ${error.message}.`),
      );
    }
    if (gone.length) onRemoval(gone);
    if (refusals.length) throw new Error(refusals.join(" "));
  });
}

/** @param {Reference} run */
async function removeIfThere(run) {
  await post("remove", { run }).catch((error) => {
    if (error.status !== STATUS.notFound) throw error;
  });
}

/**
 * @param {Me} me
 * @param {string} project
 * @param {boolean} shared
 */
export function shareProject(me, project, shared) {
  const effect = shared
    ? "Every account of this daemon will be able to read all your runs in it, now and later, " +
      "with their config, console and files. Only you can change them."
    : "Only you and the admins will be able to read your runs in it.";
  const title = shared ? `Share the project ${project}?` : `Make the project ${project} private?`;
  const button = h("button.main", shared ? "Share" : "Make it private");
  ask(title, h("p", effect), button, async () => {
    me.shares = await post("share", { project, shared });
  });
}

/**
 * Also those with no run left, whose next run would be shared.
 * @param {Me} me
 */
export function listShares(me) {
  /** @param {string} project */
  function line(project) {
    function onclick() {
      box.close();
      shareProject(me, project, false);
    }
    const name = h("a", { href: `#${new URLSearchParams({ project })}`, onclick: () => box.close() }, project);
    const button = h("button", { ariaLabel: `Make ${project} private`, onclick }, "Make it private…");
    return h("div.row.apart", name, button);
  }
  const box = dialog("The projects that you share", [
    h("p", "Every account of this daemon can read your runs in these."),
    me.shares?.map(line),
  ]);
}
