// A model's stored engines, any of which can be made active.

const serialOf = (id) => parseInt(id, 10);

function sourceOf({ source, onnx_sha256: hash, precision }) {
  return listed([source.split("/").pop(), hash && `ONNX ${hash.slice(0, 8)}`, precision]);
}

const describeEngine = (engine) => `Engine ${engine.id}, built ${dateOf(engine.created_at)} from ${sourceOf(engine)},`;

function enginesView({ name, engines, active, previous, bad }) {
  if (engines.length < (active ? 2 : 1)) return null;
  const row = (engine) => {
    const mark = bad.find((each) => each.engine === engine.id);
    const action = active && serialOf(engine.id) < serialOf(active.id) ? "rollback" : "promote";
    const isActive = engine.id === active?.id;
    return h("li",
      h("div",
        h("span.row", h("strong", engine.id),
          isActive && badge("passed", "active"),
          engine.id === previous?.id && badge("info", "previous"),
          mark && badge("warning", "rolled back")),
        quiet(listed([dateOf(engine.created_at), sourceOf(engine), formatSeconds(engine.latency_seconds),
          `${formatSize(engine.memory_bytes)} to run`])),
        mark && quiet(listed([`Rolled back by ${mark.by}`, mark.reason], ": "))),
      !isActive && actionButton(action, name, null, engine.id, { perEngine: true }));
  };
  return card("Stored engines", h("ul.engines", engines.map(row)));
}
