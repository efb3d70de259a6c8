// Keeps a page current. What a person is using is neither replaced nor moved.

const SECONDS = 3;
const main = document.querySelector("main[data-live]");
const pill = document.querySelector(".pill");
let seenAt = new Date();

function isInUse(block) {
  const typed = [...block.querySelectorAll("input, textarea")].some(
    (field) => field.value !== field.defaultValue || Boolean(field.checked) !== Boolean(field.defaultChecked),
  );
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(block, true);
  const active = ":is(a, button, summary, input, textarea):hover, :focus, details[open]";
  return typed || isSelected || Boolean(block.querySelector(active));
}

const keyed = (parent) => new Map([...parent.children].map((block) => [block.id, block]));

// Returns whether the page now shows all that is new.
function update(fresh) {
  const old = keyed(main);
  const now = keyed(fresh);
  const held = [...old.values()].filter(isInUse);
  const tops = () => held.map((block) => block.getBoundingClientRect().top).join();
  const before = tops();
  let isWhole = true;

  function unlessItMoves(change, undo) {
    change();
    if (tops() !== before) {
      undo();
      isWhole = false;
    }
  }

  for (const [id, block] of old) {
    const other = now.get(id);
    const next = block.nextSibling;
    if (other?.isEqualNode(block)) continue;
    if (held.includes(block)) isWhole &&= Boolean(other) && other.textContent === block.textContent;
    else if (other) unlessItMoves(() => block.replaceWith(other), () => other.replaceWith(block));
    else unlessItMoves(() => block.remove(), () => main.insertBefore(block, next));
    block.classList.toggle("gone", !other);
  }
  let last = null;
  for (const [id, block] of now) {
    if (!old.has(id)) unlessItMoves(() => (last ? last.after(block) : main.prepend(block)), () => block.remove());
    last = document.getElementById(id) ?? last;
  }
  return isWhole;
}

async function refresh() {
  let news = "";
  try {
    const answer = await fetch(location.href, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(20_000),
    });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("main[data-live]");
    if (!fresh) throw new Error("not this page");
    // A button that has just come must not take a click that was meant for something else.
    const buttons = new Set([...main.querySelectorAll("form")].map((form) => form.action));
    for (const form of fresh.querySelectorAll("form")) form.classList.toggle("new", !buttons.has(form.action));
    main.classList.remove("just-opened");
    if (update(fresh)) seenAt = new Date();
    else news = "Part of this page waits to be updated until you have finished.";
  } catch {
    news = `Not updated since ${seenAt.toLocaleTimeString()}. Load the page again to see why.`;
  }
  pill.textContent = news;
}

async function keepCurrent() {
  if (!document.hidden) await refresh();
  setTimeout(keepCurrent, SECONDS * 1000);
}

if (main) setTimeout(keepCurrent, SECONDS * 1000);
