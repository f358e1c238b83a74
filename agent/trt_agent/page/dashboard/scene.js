// A scene is all that the page shows at one moment. The address says which model and build.

async function loadScene(before) {
  const place = new URLSearchParams(location.hash.slice(1));
  const [list, device] = await Promise.all([get("models"), get("device")]);
  const models = list.models.sort((a, b) => troubleRank(a) - troubleRank(b));
  const name = place.get("model") ?? before?.model?.name;
  const model = models.find((each) => each.name === name) ?? (place.has("model") ? null : models[0]);
  const scene = { device, models, model, fit: list.fit, missing: place.get("model") };
  if (!model) return scene;
  const { builds } = await get(`models/${model.name}/builds`);
  const wanted = place.get("build") ?? builds[0]?.id ?? (model.active && ACTIVE);
  return { ...scene, builds, wanted, ...(await loadChosen(model, builds, wanted, before)) };
}

/** `key` names a report. One that is on show already isn't fetched again. */
async function loadChosen(model, builds, wanted, before) {
  if (!wanted) return {};
  const key = `${model.name} ${wanted === ACTIVE ? `engine ${model.active?.id}` : wanted}`;
  if (key === before?.key) return { key, build: before.build, report: before.report };
  if (wanted === ACTIVE) return { key, report: (await get(`models/${model.name}`)).report };
  const listedBuild = builds.find(({ id }) => id === wanted);
  if (underWay(listedBuild)) return { build: listedBuild };
  const build = /^[\w-]+$/.test(wanted) && (await get(`builds/${wanted}`).catch(unlessMissing));
  if (build?.model !== model.name) return {};
  return { key: underWay(build) ? null : key, build, report: build.report };
}

function unlessMissing(problem) {
  if (problem.status !== 404) throw problem;
}

function drawScene(scene, before) {
  const { device, models, model, build, report, key } = scene;
  const unhealthy = models.filter(({ state }) => state === "unhealthy").length;
  document.title = listed([unhealthy > 0 && `${unhealthy} unhealthy`, model?.name, "trt-agent"]);
  update("board", boardLine(device));
  update("device", deviceView(device), fitView(scene.fit));
  update("device-findings", device.findings.length > 0 && h("div.card", findingList(device.findings)));
  update("models", modelList(models, model));
  update("model", model ? modelView(model) : noModel(scene.missing));
  update("traffic", model && trafficView(model));
  update("engines", model && enginesView(model));
  update("build", model && buildsView(scene));
  update("news", build && `Build ${build.id} of ${build.model}: ${build.state}`);
  if (!key || key !== before?.key) {
    // A cancelled build's report would call it failed.
    const shown = report && build?.state !== "cancelled";
    byId("report").replaceChildren(...(shown ? [reportView(report)] : []));
  }
  showLog(build);
}

function clearScene() {
  document.title = "trt-agent";
  for (const id of ["board", "device", "device-findings", "models", "model", "outcome", "traffic", "engines", "build", "report", "news"]) {
    update(id);
  }
  showLog(null);
}
