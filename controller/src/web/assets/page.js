// Keeps the page current, and carries dialogs to and from the server, which decides all.

const main = document.querySelector("main");
const dialog = document.getElementById("dialog");

/** Changes `old`'s children to match `fresh`'s, in place, so that focus and typed text stay. */
function morph(old, fresh) {
  let cursor = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const fits = (other) =>
      other.nodeName === node.nodeName && (other.id ?? "") === (node.id ?? "");
    let match = cursor;
    while (match && !fits(match)) match = match.nextSibling;
    if (!match || (!node.id && match !== cursor)) {
      old.insertBefore(node, cursor);
      continue;
    }
    while (cursor !== match) cursor = drop(cursor);
    cursor = match.nextSibling;
    if (!match.isEqualNode(node)) update(match, node);
  }
  while (cursor) cursor = drop(cursor);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!["style", "open"].includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.disabled) old.checked = false;
  morph(old, fresh);
}

const parse = (markup) => new DOMParser().parseFromString(markup, "text/html");

/** Runs `work` again after each call, but never twice at once. */
function coalesced(work) {
  let [last, queued] = [Promise.resolve(), null];
  const run = () => {
    queued ??= last.then(() => {
      queued = null;
      return work();
    });
    last = queued.catch(() => {});
    return last;
  };
  run.settled = () => last;
  return run;
}

const refresh = coalesced(async () => {
  const response = await fetch(location.href);
  if (response.status === 401) return location.reload();
  morph(main, parse(await response.text()).querySelector("main"));
  showSelection();
});

let events;
function listen() {
  events?.close();
  // A browser has few connections for each host, so a hidden tab gives its own up.
  if (document.hidden || !("live" in main.dataset)) return;
  const offline = document.getElementById("offline");
  events = new EventSource("?events=1");
  events.onmessage = () => {
    offline.hidden = true;
    refresh();
  };
  events.onerror = () => {
    offline.hidden = false;
    refresh();
    if (events.readyState === EventSource.CLOSED) setTimeout(listen, 2000);
  };
}

function toast(text, isProblem = false) {
  const note = Object.assign(document.createElement("p"), { textContent: text });
  note.classList.toggle("bad", isProblem);
  document.getElementById("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), 3000 + 60 * text.length);
}

async function post(fields, file) {
  const form = new URLSearchParams([...fields, ["proof", main.dataset.proof]]);
  const address = location.pathname + (file ? `?upload=1&${form}` : "");
  const response = await fetch(address, { method: "POST", body: file ?? form }).catch(() => null);
  if (response?.status === 401) location.reload();
  return response?.ok
    ? response.json()
    : { problem: "BB Box did not answer, so the outcome is not known." };
}

let opener;
async function follow(outcome) {
  if (outcome.dialog) {
    morph(dialog, parse(outcome.dialog).body);
    if (dialog.open) return;
    dialog.showModal();
    // The safe choice: a field, or else Cancel.
    const first =
      dialog.querySelector(".fields :is(input:not([type=hidden]), textarea)") ??
      dialog.querySelector("[data-close]");
    first.focus();
    first.select?.();
    return;
  }
  if (outcome.go && outcome.go !== location.search) return location.assign(outcome.go);
  dialog.close();
  if (!outcome.go) toast(outcome.done ?? outcome.problem, "problem" in outcome);
  await refresh();
  if (document.activeElement === document.body) giveFocusBack();
}

function giveFocusBack() {
  const target = opener?.isConnected ? opener : main.querySelector(".heading button");
  target?.focus();
}

const preview = coalesced(async () => {
  const form = dialog.querySelector("form");
  const outcome = form && (await post(new FormData(form)));
  if (outcome && form.isConnected) await follow(outcome);
});

/** Marks `control` busy meanwhile, so that a second press does nothing. */
async function once(control, work) {
  if (control.dataset.busy) return;
  control.dataset.busy = "true";
  await work().finally(() => delete control.dataset.busy);
}

function submitDialog(form) {
  return once(dialog, async () => {
    // A destructive plan runs only as it was seen. Any other may first catch up with the typing.
    if (!("dangerous" in form.dataset) && form.querySelector(".fields > *"))
      await preview.settled();
    if (!form.isConnected || form.querySelector("footer [aria-disabled]")) return;
    const file = form.querySelector("input[type=file]")?.files[0];
    await follow(await post([...new FormData(form), ["run", "1"]], file));
  });
}

function showSelection() {
  const boxes = [...main.querySelectorAll("input[form=selection]")];
  const isEmpty = !boxes.some((box) => box.checked);
  for (const button of main.querySelectorAll("#selection button"))
    button.ariaDisabled = isEmpty ? "true" : null;
}

const copyText = (text, done) =>
  navigator.clipboard.writeText(text).then(
    () => toast(done),
    () => toast(text),
  );

function visit(link) {
  history.replaceState(null, "", link);
  refresh();
}

document.addEventListener("click", async (event) => {
  const control = event.target.closest("button, a[data-stay]");
  if (!control || (control.type === "submit" && !control.dataset.post)) return;
  if (control.ariaDisabled) return control.dataset.why && toast(control.dataset.why);
  const { post: fields, copy, ask, stay, close } = control.dataset;
  const menu = control.closest(".menu");
  menu?.hidePopover();
  if (close !== undefined) dialog.close();
  if (stay !== undefined && !event.metaKey && !event.ctrlKey) {
    event.preventDefault();
    visit(control.href);
  }
  if (copy !== undefined) await copyText(copy, "Copied.");
  if (ask !== undefined) {
    dialog.close();
    // Only BB's panel can frame the page.
    if (parent !== window) parent.postMessage({ ask }, location.origin);
    else await copyText(ask, "The request is copied. Paste it to an agent in the project.");
  }
  // The second half of a double click may land on the row that took the first one's place.
  if (fields && event.detail < 2) {
    if (!dialog.open) opener = menu?.previousElementSibling ?? control;
    const ticked = control.form?.id === "selection" ? new FormData(control.form) : [];
    await once(control, async () =>
      follow(await post([...new URLSearchParams(fields), ...ticked])),
    );
  }
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  if (dialog.contains(form)) return submitDialog(form);
  const fields = form.dataset.post;
  if (!fields) return;
  const outcome = await post([...new URLSearchParams(fields), ...new FormData(form)]);
  if (outcome.done && "clear" in form.dataset) form.reset();
  await follow(outcome);
});

document.addEventListener("input", async ({ target }) => {
  if (dialog.contains(target)) return preview();
  if (target.form?.id === "search") {
    const query = new URLSearchParams(location.search);
    query.set(target.name, target.value);
    query.delete("page");
    visit(`?${query}`);
  }
  if ("all" in target.dataset) {
    for (const box of main.querySelectorAll("input[form=selection]")) box.checked = target.checked;
  }
  showSelection();
  if (target.role === "switch") {
    const outcome = await post([
      ["action", "settings"],
      [target.name, target.checked],
    ]);
    if (outcome.problem) target.checked = !target.checked;
    await follow(outcome);
  }
});

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  dialog.replaceChildren();
  giveFocusBack();
});

// A menu opens under its button, or over it at the foot of the window.
document.addEventListener(
  "toggle",
  ({ target: menu, newState }) => {
    if (newState !== "open" || !menu.matches(".menu")) return;
    const button = menu.previousElementSibling.getBoundingClientRect();
    const fits = button.bottom + menu.offsetHeight + 8 < innerHeight;
    const top = fits ? button.bottom + 4 : Math.max(4, button.top - menu.offsetHeight - 4);
    menu.style.top = `${scrollY + top}px`;
    menu.style.left = `${scrollX + Math.max(4, button.right - menu.offsetWidth)}px`;
    itemsOf(menu)[0].focus({ preventScroll: true });
  },
  true,
);

const itemsOf = (menu) => [...menu.children].filter((item) => item.checkVisibility());

document.addEventListener("keydown", (event) => {
  const menu = event.target.closest(".menu");
  if (!menu) return;
  const items = itemsOf(menu);
  const place = items.indexOf(event.target);
  const next = { ArrowDown: (place + 1) % items.length, ArrowUp: place - 1, Home: 0, End: -1 }[
    event.key
  ];
  if (event.key === "Tab") menu.hidePopover();
  if (next === undefined) return;
  event.preventDefault();
  items.at(next).focus();
});

document.addEventListener("visibilitychange", listen);
addEventListener("pageshow", listen);
addEventListener("pagehide", () => events?.close());
showSelection();
