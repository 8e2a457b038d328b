// The address holds all that the reader has chosen: the filters, the page of the list, and the open case. A case goes
// by its id and backend, so that an address can be passed on, and outlasts the next build of the report.

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressOf(choices) {
  const given = Object.entries(choices).filter(([, value]) => value);
  // These need no escape in an address, and keep an id legible.
  return `#${new URLSearchParams(given)}`.replace(/%(2F|3A)/g, decodeURIComponent);
}

// A step that Back is to undo.
function advance(choices, state = null) {
  if (addressOf(choices) !== location.hash) history.pushState(state, "", addressOf(choices));
  showChosen();
}

function amend(changed, state = null) {
  history.replaceState(state, "", addressOf({ ...chosen(), ...changed }));
  showChosen();
}

function showChosen() {
  listCases(chosen());
  showCase(chosen());
}

// A plain click stays within the page; any other is the browser's, to open the address elsewhere.
function link(className, choices, follow, ...content) {
  function click(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    follow(event.currentTarget);
  }
  return el("a", { class: className, href: addressOf(choices), click }, content);
}

const headingOf = (section) => document.querySelector(`section#${CSS.escape(section)} > h2`);

function sectionLink(section, title) {
  function follow() {
    advance({ ...chosen(), section });
    bringTo(headingOf(section));
  }
  return link("", { section }, follow, title);
}

function returnToChosenSection() {
  const heading = chosen().section && headingOf(chosen().section);
  const isFirstVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  // After a reload, the browser knows better where the reader was.
  if (heading && isFirstVisit) heading.scrollIntoView();
}

addEventListener("popstate", showChosen);
