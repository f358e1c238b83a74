// The application's side: what it reports of each engine, and whether the engines fit in memory.

const formatRate = (rate) => `${rounded(100 * rate, 3)}%`;

function trafficView({ engines, active, traffic, rollback_if: limits }) {
  const reported = engines.filter(({ id }) => id in traffic);
  if (!reported.length) {
    return limits && card("Application", quiet("No application has reported, so nothing is rolled back for its traffic."));
  }
  const row = ({ id }) => {
    const { recent, latest, loaded_in: processes } = traffic[id];
    const { calls, errors, p50_seconds: p50, p99_seconds: p99 } = id === active?.id ? recent : latest;
    return [
      h("span.row", id, id === active?.id && badge("passed", "active")),
      String(processes), String(calls), calls ? `${errors} (${formatRate(errors / calls)})` : "–",
      formatSeconds(p50) ?? "–", formatSeconds(p99) ?? "–",
    ];
  };
  return card("Application",
    table("Real traffic", ["Engine", "Processes", "Calls", "Failed", "p50", "p99"], reported.map(row)),
    reported.map(({ id }) => troubleView(id, traffic[id])),
    quiet("The active engine's calls are those of the last ", formatSeconds(limits?.over ?? 300),
      ". The others' are their last. ", limitsText(limits)));
}

function troubleView(id, { load_error: load, memory_error: memory, last_error: call }) {
  const failed = load ?? memory;
  return [
    failed != null && notice("warning", listed([`A load of ${id} failed`, failed], ": ")),
    call && quiet(`Last failed call of ${id}: ${call}`),
  ];
}

function limitsText(limits) {
  if (!limits) return "The model has no rollback_if.";
  const cases = listed([
    "a failed load", "a crash loop",
    limits.error_rate != null && `over ${formatRate(limits.error_rate)} errors`,
    limits.p99 != null && `a p99 over ${formatSeconds(limits.p99)}`,
  ], ", ");
  return `A new engine is rolled back for: ${cases}.`;
}

function fitView({ models, needed_bytes: needed, total_bytes: total, fits }) {
  const needs = Object.entries(models).map(([name, bytes]) => [name, formatSize(bytes)]);
  const sum = listed([formatSize(needed), formatSize(total)], " of ");
  return needs.length > 0 && [
    h("h2.label", "Memory to run"),
    facts([...needs, ["All engines", h("span.row", sum, !fits && badge("warning", "doesn't fit"))]]),
  ];
}
