"use strict";
// The question browser. Its data comes from browser.py, and reaches the page only as text nodes.

const VIEWS = {
  flipped: "Read differently than in the baseline",
  changed: "The text differs from the baseline's",
  wrong: "Understood, and not the truth",
  unparsed: "Does not begin with yes or no, or chooses no one option",
  unanswered: "The model gave no answer",
  all: "Every question",
};
const ALWAYS_OFFERED = ["flipped", "wrong", "unparsed", "all"];
const TAGS = ["broken", "fixed", "right", "wrong", "unparsed", "unanswered"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { texts, runs, clips, pageSize } = data;
const lowered = texts.map((text) => text.toLowerCase());
const bits = Object.fromEntries(data.flags.map((flag, index) => [flag, 1 << index]));
const manyDatasets = new Set(runs.map((run) => run.dataset)).size > 1;
const questions = data.questions.map(([clip, text, truth, task, condition, slices, replies, options]) => ({
  clip: clips[clip], text, truth, task, condition, slices, options,
  replies: replies.map(([run, flags, answer, old, remark]) => ({ run, flags, answer, old, remark })),
}));
const state = { view: "all", page: 0 };

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function tag(status) {
  const node = element("span", { className: "tag" }, status);
  node.dataset.status = status;
  return node;
}

const aside = (...children) => element("span", { className: "aside" }, ...children);
const number = (count) => count.toLocaleString("en");
const inView = (reply, view) => view === "all" || (reply.flags & bits[view]) !== 0;

// Each question that passes the model, slice and search filters, with the replies that do.
function filtered() {
  const [run, slice] = [byId("run").value, byId("slice").value];
  const search = byId("search").value.trim().toLowerCase();
  const found = lowered.map((text) => text.includes(search));
  return questions.flatMap((question) => {
    if (slice !== "" && !question.slices.includes(Number(slice))) return [];
    const asked = [question.text, question.truth, ...question.options].some((text) => found[text])
      || question.clip.name.toLowerCase().includes(search);
    const replies = question.replies.filter(
      (reply) => (run === "" || reply.run === Number(run)) && (asked || found[reply.answer] || found[reply.old]),
    );
    return replies.length ? [{ question, replies }] : [];
  });
}

const within = (matches, view) => matches.filter(({ replies }) => replies.some((reply) => inView(reply, view)));

function draw() {
  const matches = filtered();
  for (const button of byId("show").children) {
    button.ariaPressed = button.value === state.view;
    button.lastChild.textContent = number(within(matches, button.value).length);
  }
  const shown = within(matches, state.view);
  const first = state.page * pageSize;
  const page = shown.slice(first, first + pageSize);
  stopPlaying();
  byId("list").replaceChildren(...page.map(card));
  byId("count").textContent = shown.length
    ? `${number(first + 1)} to ${number(first + page.length)} of ${number(shown.length)} questions`
    : "No question matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + pageSize >= shown.length;
}

function card({ question, replies }) {
  const { isGraded, dataset } = runs[replies[0].run];
  const truth = aside(isGraded ? "Truth: " : "Reference: ", element("b", {}, texts[question.truth]));
  const condition = texts[question.condition];
  const about = element(
    "div", { className: "about" },
    truth, condition !== "unlabelled" && tag(condition), aside(texts[question.task]), manyDatasets && aside(dataset),
  );
  // The other models' answers stay beside those that match, for comparison.
  const rows = question.replies.map((reply) => replyRow(reply, replies.includes(reply) && inView(reply, state.view)));
  const options = question.options.map((option, place) => element(
    "li", { className: "ABCDEFGHIJ"[place] === texts[question.truth] ? "true" : "" }, texts[option],
  ));
  const listed = options.length > 0 && element("ol", { type: "A", className: "options" }, ...options);
  const body = element("div", {}, element("h3", {}, texts[question.text]), listed, about, ...rows);
  return element("article", { className: "card question" }, clipPanel(question.clip), body);
}

function replyRow(reply, matches) {
  const old = reply.old === null ? [] : [element("del", { title: "In the baseline" }, texts[reply.old]), " → "];
  const answer = element("span", { className: "answer" }, texts[reply.answer]);
  return element(
    "div", { className: matches ? "reply" : "reply other" },
    element("span", {}, runs[reply.run].name),
    element("p", {}, ...old, answer, texts[reply.remark] && aside(texts[reply.remark])),
    element("span", {}, ...TAGS.filter((name) => reply.flags & bits[name]).map(tag)),
  );
}

// A clip's file is asked for only when it is played, so a page that was sent elsewhere opens without an error.
function clipPanel(clip) {
  const stage = element("div", {}, clip.frames && element("img", { src: clip.frames, alt: `Frames of ${clip.name}` }));
  const message = aside(clip.problem);
  const button = !clip.problem && element("button", { onclick: () => play(clip, stage, message) }, "▶ Play");
  return element("div", { className: "clip" }, stage, element("footer", {}, button, aside(clip.name)), message);
}

let stopPlaying = () => {};

function play(clip, stage, message) {
  stopPlaying();
  const frames = [...stage.children];
  const player = element(clip.picture ? "video" : "audio", { src: clip.picture ?? clip.sound, controls: true });
  // The picture's own track is not what the model heard if the sound is withheld, or is in another file.
  player.muted = Boolean(clip.picture) && clip.sound !== clip.picture;
  const sound = player.muted && clip.sound && follower(player, clip.sound);
  const media = [player, sound].filter(Boolean);
  stopPlaying = () => {
    for (const one of media) {
      one.onerror = null;
      one.pause();
    }
    stage.replaceChildren(...frames);
  };
  for (const one of media) {
    one.onerror = () => {
      stopPlaying();
      message.textContent = `Cannot play ${one.getAttribute("src")}: it has moved, or this browser lacks its codec`;
    };
  }
  message.textContent = clip.sound ? "" : "This question is asked without sound";
  stage.replaceChildren(...media);
  start(player);
}

function follower(video, src) {
  const sound = element("audio", { src });
  video.onplaying = () => {
    sound.currentTime = video.currentTime;
    start(sound);
  };
  video.onpause = video.onwaiting = () => sound.pause();
  video.onseeked = () => { sound.currentTime = video.currentTime; };
  video.onratechange = () => { sound.playbackRate = video.playbackRate; };
  return sound;
}

function start(media) {
  media.play().catch(() => {}); // The element's error event reports a failure.
}

function show(view) {
  Object.assign(state, { view, page: 0 });
  draw();
}

function showMostTelling() {
  const matches = filtered();
  show(["flipped", "unanswered", "changed", "wrong"].find((view) => within(matches, view).length) ?? "all");
}

function turnPage(step) {
  state.page += step;
  draw();
  byId("questions").scrollIntoView();
}

for (const [view, title] of Object.entries(VIEWS)) {
  if (ALWAYS_OFFERED.includes(view) || within(filtered(), view).length) {
    const name = view[0].toUpperCase() + view.slice(1);
    byId("show").append(element("button", { value: view, title, onclick: () => show(view) }, name, element("small")));
  }
}
runs.forEach((run, index) => byId("run").add(new Option(manyDatasets ? `${run.dataset} · ${run.name}` : run.name, index)));
const slices = new Set(questions.flatMap((question) => question.slices.slice(1)));
for (const slice of [...slices].sort((one, other) => texts[one].localeCompare(texts[other]))) {
  byId("slice").add(new Option(texts[slice], slice));
}
for (const id of ["run", "slice", "search"]) byId(id).oninput = () => show(state.view);
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
for (const link of document.querySelectorAll("[data-run]")) {
  link.onclick = () => {
    byId("run").value = link.dataset.run;
    byId("slice").value = byId("search").value = "";
    showMostTelling();
  };
}
showMostTelling();
