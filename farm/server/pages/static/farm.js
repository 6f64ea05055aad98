// Keeps a page current: it fetches the page again and changes only what differs. Everything also works without it.
"use strict";

const main = document.getElementById("main");
const notice = document.getElementById("notice");
let timer;
let latest = 0; // the number of the last request, so that a slow answer cannot undo a newer one
let refusal = ""; // of the last action; it stays until the next
const answered = new Set(); // the ids of the questions that this page has answered

function say(text) {
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
const holdsWords = (node) => [...(node.querySelectorAll?.("textarea") ?? [])].some((it) => it.value);
const idOf = (node) => node.getAttribute?.("id") ?? ""; // a form's `id` property is its field of that name
const questions = () => [...main.querySelectorAll("input[name=question]")].map((it) => it.value);
const isLike = (old, fresh) => old.nodeName === fresh.nodeName && idOf(old) === idOf(fresh);

// Blank text between blocks would be taken for a node that has come or gone.
function trim(root) {
  const blocks = "main, section, div, form, details, nav, svg, dl, ul, ol, tbody";
  for (const block of [root, ...root.querySelectorAll(blocks)]) {
    for (const node of [...block.childNodes]) {
      if (node.nodeType === Node.TEXT_NODE && node.data.includes("\n") && !node.data.trim()) node.remove();
    }
  }
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("textarea, select, input:not([type=hidden])")) return;
  // A form whose answer was lost keeps its id, so that sending it again counts once.
  if (old.matches("input[name=id]") && old.form.unanswered) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Nodes that stay are never moved, since moving one takes its focus and its scroll position.
function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map(idOf));
  let next = old.firstChild;
  const dropUntil = (end) => {
    while (next !== end) {
      const gone = next;
      next = gone.nextSibling;
      if (!holdsWords(gone)) gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    let match = next;
    const mayPass = (node) => idOf(child) || (idOf(node) && !wanted.has(idOf(node)));
    while (match && !isLike(match, child) && mayPass(match)) match = match.nextSibling;
    if (!match || !isLike(match, child)) {
      old.insertBefore(child, next);
      continue;
    }
    dropUntil(match);
    next = match.nextSibling;
    morph(match, child);
  }
  dropUntil(null);
}

// While somebody reads or types, the page stays with that step, and with that part of its log.
function address() {
  const url = new URL(location);
  const step = document.getElementById("step");
  const log = document.getElementById("log");
  const reads = log && !isAtEnd(log);
  if (step && (reads || holdsWords(step) || step.contains(document.activeElement))) {
    url.searchParams.set("step", step.dataset.step);
  }
  if (reads) {
    url.searchParams.set("attempt", step.dataset.attempt);
    url.searchParams.set("offset", log.dataset.start);
  }
  return url;
}

function show(text, afresh) {
  const page = new DOMParser().parseFromString(text, "text/html");
  trim(page.getElementById("main"));
  const before = document.getElementById("log");
  const stays = !afresh && before && !isAtEnd(before);
  const asked = questions().filter((it) => !answered.has(it));
  morph(main, page.getElementById("main"));
  // What was typed for an earlier question moves to the one in its place, so that one form is left.
  for (const stale of main.querySelectorAll("form:has([name=question]) + form:has([name=question])")) {
    const words = stale.previousElementSibling.elements.text;
    words.value = stale.elements.text.value;
    if (stale.contains(document.activeElement)) words.focus();
    stale.remove();
  }
  const asking = questions();
  if (asked.some((it) => !asking.includes(it)) && asking.some((it) => !asked.includes(it))) {
    refusal ||= "The question has changed, or the files that it is about. Look again before you answer.";
  }
  document.title = page.title;
  const log = document.getElementById("log");
  if (log && !stays && (afresh || "follows" in log.dataset)) placeLog(log);
}

function placeLog(log) {
  log.scrollTop = "follows" in log.dataset ? log.scrollHeight : 0;
}

async function refresh(afresh = false) {
  clearTimeout(timer);
  const number = ++latest;
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(20000) };
    const reply = await fetch(afresh ? location : address(), options);
    const text = await reply.text();
    if (number !== latest) return;
    if (reply.status >= 500) throw new Error(reply.statusText);
    if (reply.status === 401) say("You are signed out. Reload the page to sign in again.");
    else {
      show(text, afresh);
      say(refusal);
    }
  } catch {
    if (number !== latest) return;
    say("The farm does not answer, so this may be out of date. Trying again…");
  }
  plan();
}

function plan() {
  const seconds = Number(main.dataset.refresh);
  if (seconds) timer = setTimeout(() => (document.hidden ? plan() : refresh()), seconds * 1000);
}

// Choosing a step or a page of its log keeps one's place.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-stay]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState(null, "", link.getAttribute("href"));
  await refresh(true);
  if (link.matches("#listed a, .node")) document.querySelector("#step h2")?.scrollIntoView({ block: "nearest" });
});
addEventListener("popstate", () => refresh(true));

// Sent from here, a form that is refused keeps what was typed.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches(".action")) return;
  event.preventDefault();
  if (form.isBusy) return;
  form.isBusy = true;
  const url = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const deed = JSON.stringify([url, form.elements.text?.value, form.elements.node?.value]);
  // Under the old id, other words would be taken for a repeat.
  if (form.unanswered && form.unanswered !== deed) {
    form.elements.id.value = crypto.getRandomValues(new Uint32Array(3)).join("");
  }
  form.unanswered = deed;
  answered.add(form.elements.question?.value);
  try {
    const reply = await fetch(url, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (reply.status < 500) form.unanswered = null;
    refusal = reply.ok ? "" : `That was not done: ${(await reply.json()).detail}`;
    if (reply.ok) {
      if (new URL(reply.url).pathname !== location.pathname) return location.assign(reply.url);
      form.reset();
      form.closest("details")?.removeAttribute("open");
    }
  } catch {
    refusal = "The farm did not answer. It is safe to send that again.";
  } finally {
    form.isBusy = false;
  }
  say(refusal);
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".confirm[open]")?.removeAttribute("open");
});
notice.addEventListener("click", () => say((refusal = "")));

trim(main);
const firstLog = document.getElementById("log");
if (firstLog) placeLog(firstLog);
for (const box of document.querySelectorAll(".scroll, .listed")) {
  const chosen = box.querySelector("[aria-current]")?.getBoundingClientRect();
  const frame = box.getBoundingClientRect();
  if (chosen) box.scrollBy(Math.max(chosen.right + 16 - frame.right, 0), Math.max(chosen.bottom - frame.bottom, 0));
}
plan();
