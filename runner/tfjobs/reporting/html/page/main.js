// What draws each section, by the section's id.
const SECTIONS = {
  best: showLeaders,
  "sweep-section": showSweep,
  "overlay-section": showOverlay,
  "heat-section": showHeatMap,
  "importance-section": showImportance,
  "parallel-section": showParallel,
  "one-trial": showTrial,
  "launches-section": showLaunches,
  "trials-section": showTable,
};
let study;

// Draws one section again, or the whole page.
function show(id) {
  const focused = document.activeElement?.id;
  if (!id) study = chosenStudy();
  for (const showIt of id ? [SECTIONS[id]] : Object.values(SECTIONS)) showIt(study);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

document.body.ariaBusy = "false";
followTheLaunch();
show();
restorePlace();
matchMedia("(prefers-color-scheme: dark)").onchange = () => show();
