// Reloading while a launch runs. The page can learn of the launch only from newer copies of itself.
const SECOND = 1000;
const SOONEST = 4 * SECOND, LATEST = 30 * SECOND;
const GRACE = 90 * SECOND; // A launcher may be busy for a while, as when it checks large data.
const CLOCK_SKEW = 300 * SECOND; // The launcher's clock may be another machine's.

let lastInput = 0;

function readerIsBusy() {
  const patience = document.activeElement?.matches("select") ? 15 * SECOND : 2 * SECOND; // Its menu may be open.
  const isSelecting = !getSelection().isCollapsed;
  return byId("pause").checked || document.hidden || isSelecting || Date.now() - lastInput < patience;
}

function reloadWhenIdle() {
  // On a slow machine, the page must get to show its charts between two reloads.
  if (waiting.size) setTimeout(reloadWhenIdle, SOONEST);
  else if (readerIsBusy()) setTimeout(reloadWhenIdle, SECOND);
  else location.reload();
}

function followTheLaunch() {
  if (!byId("live")) return;
  const { writtenAt, pause } = JSON.parse(byId("live").textContent);
  if (kept.seen?.writtenAt !== writtenAt) kept.seen = { writtenAt, at: Date.now() };
  const age = Date.now() - Math.min(kept.seen.at, writtenAt * SECOND + CLOCK_SKEW);
  const time = new Date(writtenAt * SECOND);
  if (age > 2 * pause * SECOND + GRACE) {
    document.body.classList.add("silent");
    byId("live-state").textContent = `No word from the launch since ${time.toLocaleString()}. It has probably died; tfjobs status will say.`;
    return;
  }
  byId("live-state").textContent = `Running, as of ${time.toLocaleTimeString()}`;
  byId("pause").checked = Boolean(kept.isPaused);
  byId("pause").onchange = () => (kept.isPaused = byId("pause").checked);
  for (const event of ["pointerdown", "pointermove", "keydown", "wheel", "touchmove"]) {
    addEventListener(event, () => (lastInput = Date.now()), { capture: true, passive: true });
  }
  setTimeout(reloadWhenIdle, Math.min(LATEST, Math.max(SOONEST, (pause + 1) * SECOND - age)));
}
