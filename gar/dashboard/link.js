// The browser's half of link.py. It keeps the page's data-state at ready, editing, working or lost.
async (anchor) => {
  const TICK_MS = 3000, SILENT_TICKS = 5, SETTLE_MS = 50;
  const find = (selector) => anchor.closest(".gar-app")?.querySelector(selector);
  while (!find(".gar-wire input") || !find(".gar-body")) await new Promise((go) => setTimeout(go, SETTLE_MS));
  const app = anchor.closest(".gar-app"), wire = find(".gar-wire");
  let sent = 0, awaited = 0, again = false, silent = 0, timer, editing = false, pressed = null, download = null;

  // Voilà asks for its kernel to be shut down as the page closes. The server wants the token in the _xsrf
  // cookie with that request, but never sets one. Any value will do that another site cannot read.
  if (document.body.dataset.voila && !/\b_xsrf=/.test(document.cookie)) {
    const token = Array.from(crypto.getRandomValues(new Uint8Array(16)), (n) => n.toString(16).padStart(2, "0"));
    document.cookie = `_xsrf=${token.join("")}; path=/; SameSite=Strict`;
  }

  function send() {
    const input = wire.querySelector("input");
    input.value = sent = Math.max(Date.now(), sent + 1);
    input.dispatchEvent(new Event("input", { bubbles: true }));
    return sent;
  }

  function show() {
    const answered = parseInt(wire.querySelector("p")?.textContent ?? 0);
    if (again && answered >= awaited) [again, awaited] = [false, send()];  // after any value that was held back
    const behind = !(answered >= awaited) || find(".gar-working");
    const state = silent > SILENT_TICKS ? "lost" : behind ? "working" : editing ? "editing" : "ready";
    if (state === "lost" && app.dataset.state !== "lost") {
      const saved = find(".gar-body a[download='settings.json']");
      find(".gar-rescue").replaceChildren(saved?.cloneNode(true) ?? "");
    }
    app.dataset.state = state;
    find(".gar-body").inert = state === "lost";
    if (download && state !== "working") {  // the link has been replaced by now, or withdrawn
      const link = state === "ready" && find(`.gar-body a[download='${download}']`);
      download = null;
      if (link) link.click();
    }
  }

  function acted() {
    [again, awaited] = [true, Infinity];
    clearTimeout(timer);
    timer = setTimeout(() => (awaited = send()), SETTLE_MS);  // after the widget's own message
    show();
  }

  for (const type of ["pointerdown", "click", "input", "change", "keyup", "focusout"]) {
    app.addEventListener(type, (event) => {
      const { target } = event, link = target.closest("a[download]");
      if (!target.closest(".gar-body")) return;
      if (type === "pointerdown") {
        pressed = link ?? target;
        if (editing && target !== document.activeElement) document.activeElement.blur();  // a tab or slider would not
      } else if (link) {
        if (type === "click" && app.dataset.state === "working") {
          event.preventDefault();
          download = link.download;
        }
      } else if (target.type === "text") {  // applied on Enter, or on leaving it
        editing = type === "input" || (editing && !["change", "focusout"].includes(type) && event.key !== "Enter");
        type === "change" ? acted() : show();
      } else if (type !== "focusout") {
        acted();
      }
    }, true);
  }
  for (const type of ["pointerup", "pointercancel"]) {  // a slider may be let go of anywhere
    document.addEventListener(type, () => {
      const replaced = pressed?.download && !pressed.isConnected;  // under the pointer, so no click follows
      if (replaced) download = pressed.download;
      if (pressed && (replaced || !pressed.download)) acted();
      pressed = null;
    }, true);
  }

  new MutationObserver(() => { silent = 0; show(); }).observe(wire, { childList: true, subtree: true });
  new MutationObserver(show).observe(find(".gar-link"), { attributeFilter: ["class"] });
  setInterval(() => {
    if (!app.isConnected) return;
    silent += 1;
    send();
    show();
  }, TICK_MS);
  show();
}
