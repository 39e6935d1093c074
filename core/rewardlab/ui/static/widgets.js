// The scripts behind the page's HTML components.
(() => {
  const { opened, place, go, wake, answerOf, poll, setHtml, contentOf, pictures } = RewardLab;
  const TYPING_MS = 250;
  const STATUS_PATIENCE_MS = 20000;
  const LOST = `<div class="rl-status" role="alert"><span class="rl-badge rl-failed">Lost contact</span>
    <span>The app does not answer, so this page may be out of date. Runs go on without it; the page catches up when it is back.</span></div>`;
  let states = null; // of all runs, as last told
  let followsLink = false; // what a link opens is scrolled to; what a filter finds is not
  document.addEventListener("click", ({ target }) => { followsLink = Boolean(target.closest("[data-go]")); }, true);

  function actionOf(form) {
    const action = {};
    const parsed = (text) => { try { return JSON.parse(text); } catch { return text; } };
    for (const field of [...form.elements].filter((each) => each.name && each.value !== "")) {
      action[field.name] = "json" in field.dataset ? parsed(field.value) : field.value;
    }
    return action;
  }

  // Shows its value. What was chosen in its forms is put back into the next ones.
  RewardLab.panel = ({ element, props, trigger, watch }, shown = () => {}) => {
    const content = contentOf(element);
    const choices = () => [...content.querySelectorAll("form [name]:not([type=hidden], textarea)")].map((field) => [`${field.form.dataset.kind} ${field.name}`, field]);
    const show = () => {
      const kept = new Map(choices());
      if (!setHtml(content, props.value ?? "")) return;
      for (const [key, field] of choices()) {
        const value = kept.get(key)?.value;
        if (value && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
      }
      content.querySelector(".rl-answers")?.scrollIntoView({ block: "nearest" });
      content.querySelectorAll("[data-figures]").forEach((holder) => pictures.draw(holder, JSON.parse(holder.dataset.figures)));
      shown(content);
    };
    content.addEventListener("click", ({ target }) => {
      const picked = target.closest("[data-pick]");
      if (picked) trigger("select", JSON.parse(picked.dataset.pick));
    });
    content.addEventListener("submit", (event) => {
      event.preventDefault();
      trigger("select", { action: actionOf(event.target) });
    });
    watch("value", show);
    show();
    return content;
  };

  // A field may lie in the folded settings, which Gradio builds only once they are opened.
  async function fieldOf(name) {
    const find = () => [document.getElementById(`setting-${name}`)].find((field) => field?.offsetWidth);
    if (!find()) document.querySelector("#more-settings > button:not(.open)")?.click();
    for (let tries = 0; tries < 50 && !find(); tries += 1) await new Promise((resolve) => setTimeout(resolve, 100));
    return find();
  }

  function unmark(field) {
    field.querySelector(".rl-field-error")?.remove();
    field.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    delete field.dataset.invalid;
  }

  async function markFields(content) {
    if (content.textContent) document.querySelectorAll("[data-invalid]").forEach(unmark);
    for (const item of content.querySelectorAll("[data-field]")) {
      const field = await fieldOf(item.dataset.field);
      if (!field || !item.isConnected) continue;
      field.dataset.invalid = "";
      field.querySelector("input, textarea")?.setAttribute("aria-invalid", "true");
      field.append(Object.assign(document.createElement("p"), { className: "rl-field-error", textContent: item.textContent }));
      for (const kind of ["input", "focusout"]) field.addEventListener(kind, () => unmark(field), { once: true });
      item.addEventListener("click", () => field.scrollIntoView({ block: "center" }));
    }
    if (content.querySelector("[data-field]")) document.querySelector("[data-invalid]")?.scrollIntoView({ block: "center" });
  }

  // The answer to a press. It goes when the user does something else, unless it is a question or still at work.
  RewardLab.message = (parts, shown = (content) => content.offsetWidth && content.scrollIntoView({ block: "nearest" })) => {
    const content = RewardLab.panel(parts, shown);
    const clear = ({ target }) => {
      const acted = target.closest("button:not(.label-wrap, [data-copy], .modebar-btn), [data-go], #run [role=option]");
      if (!acted || content.contains(target) || content.querySelector(".rl-answers, progress")) return;
      parts.props.value = ""; // so that the same answer again counts as a change
      setHtml(content, "");
    };
    for (const kind of ["mousedown", "click"]) {
      // Gradio's options are gone before a click; anything else waits for it, so that nothing moves under the pointer.
      document.addEventListener(kind, (event) => (kind === "click") !== Boolean(event.target.closest("[role=option]")) && clear(event), true);
    }
  };

  RewardLab.formMessage = (parts) => RewardLab.message(parts, markFields);

  // An empty setting shows the value that the run would get. Gradio builds those fields once they are unfolded.
  RewardLab.preview = (parts) => {
    const show = (content) => {
      const defaults = JSON.parse(content.querySelector("[data-defaults]")?.dataset.defaults ?? "{}");
      for (const field of document.querySelectorAll("#more-settings [id^=setting-], #setting-model")) {
        const value = defaults[field.id.slice("setting-".length)];
        const input = field.querySelector("input:not([role=listbox], [role=combobox]), textarea");
        if (input) input.placeholder = value ?? "default";
        else if (value) field.dataset.gets = value;
        else delete field.dataset.gets;
      }
    };
    const content = RewardLab.panel(parts, show);
    document.addEventListener("click", ({ target }) => {
      if (target.closest("#more-settings > button")) [100, 500, 2000].forEach((delay) => setTimeout(show, delay, content));
    });
  };

  // Shows the parts that the server makes of the place in the address. Its controls change that place.
  RewardLab.view = ({ element, server }) => {
    const content = contentOf(element);
    let settled = null;
    let typing = null;
    pictures.drawOnOpening(content, server);
    content.append(document.createElement("span"));
    content.addEventListener("input", ({ target }) => {
      go({ [target.name]: target.value, episode: null, ...(target.name === "beside" && { episode: place().episode ?? null }) });
      followsLink = false;
      typing = target.matches("input") && Date.now();
    });
    poll(content, async () => {
      if (typing && Date.now() - typing < TYPING_MS) await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
      const key = () => JSON.stringify([place(), states]);
      const asked = key();
      if (!content.offsetWidth || asked === settled) return;
      const answer = await answerOf(server.show(place()));
      if (asked !== key()) return wake();
      settled = answer.live ? null : asked;
      let revealed = null;
      for (const [id, html] of Object.entries(answer.parts)) {
        const part = content.querySelector(`#${id}`) ?? content.appendChild(Object.assign(document.createElement("div"), { id }));
        const focused = part.contains(document.activeElement) && document.activeElement;
        if (typing && focused?.matches?.("input")) part.shown = null; // never replace a field under the user's fingers
        else if (setHtml(part, html)) {
          if (focused?.name) part.querySelector(`[name="${focused.name}"]`)?.focus();
          if (followsLink) revealed ??= part.querySelector("[data-reveal]");
        }
      }
      revealed?.scrollIntoView({ block: "nearest" });
    });
  };

  RewardLab.status = ({ element, trigger, server }) => {
    const content = contentOf(element);
    let launch = null;
    document.addEventListener("rewardlab-other-run", () => setHtml(content, `<div class="rl-status rl-muted">…</div>`));
    document.addEventListener("rewardlab-visit", ({ detail }) => trigger("select", detail));
    content.append(document.createElement("span"));
    poll(content, async () => {
      const { run } = place();
      const answer = await answerOf(server.status({ run }), STATUS_PATIENCE_MS).catch(() => null);
      if (run && run !== place().run) return;
      document.body.classList.toggle("rl-lost", !answer);
      setHtml(content, answer?.html ?? LOST);
      if (!answer) return;
      // Gradio waits for ever on the events that an ended app left open. The address keeps the place.
      if ((launch ??= answer.launch) !== answer.launch) return location.reload();
      for (const name of ["account", "warnings"]) {
        const holder = document.querySelector(`#${name} .rl-content`);
        if (holder) setHtml(holder, answer[name].trim());
      }
      if (document.body.classList.contains("rl-operator") && !answer.operates) trigger("clear");
      document.body.classList.toggle("rl-operator", answer.operates);
      if (states === null && (opened.run || opened.tab)) trigger("select", { run: opened.run, tab: opened.tab });
      if (states !== (states = JSON.stringify([answer.states, answer.logs, answer.account]))) {
        trigger("change");
        wake();
      }
    });
  };

  // The status's poll fills it. Its forms sign in and out without leaving the page.
  RewardLab.account = ({ element }) => {
    contentOf(element).addEventListener("submit", async (event) => {
      event.preventDefault();
      const form = event.target;
      const answer = await fetch(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) });
      form.querySelector("[role=alert]").textContent = answer.ok ? "" : "Wrong password.";
      wake();
    });
  };
})();
