// A report: what went wrong first, then what was proved, then what was built and how.

const LATENCY_METHODS = {
  "cuda-graph": "as a CUDA graph",
  enqueue: "by plain enqueue",
  cpu: "on the CPU",
};
const REFERENCES = {
  onnxruntime: "ONNX Runtime",
  samples: "the samples' own outputs",
  "fp32-engine": "an FP32 engine",
};

function reportView(report) {
  const errors = report.findings.filter(({ severity }) => severity === "error");
  const others = report.findings.filter(({ severity }) => severity !== "error");
  return h("div.report.stack",
    verdict(report),
    errors.length > 0 && card("What went wrong", findingList(errors)),
    candidatesCard(report),
    agreementCard(report),
    picturesCard(report),
    memoryCard(report),
    h("div.columns", checksCard(report), h("div.stack", shapesCard(report), latencyCard(report))),
    others.length > 0 && card("Warnings and notes", findingList(others)),
    attemptsCard(report),
    engineCard(report));
}

function verdict({ status, checks, findings, recipe, seconds }) {
  const tally = ["failed", "passed", "skipped"]
    .map((result) => [result, checks.filter((check) => check.result === result).length])
    .filter(([, count]) => count > 0)
    .map(([result, count], index) => `${index ? count : counted(count, "check")} ${result}`);
  const warnings = findings.filter(({ severity }) => severity === "warning").length;
  return h(`p.verdict.${toneOf(status)}`,
    h("strong", sign(status), capitalized(status)),
    h("span", listed([
      tally.join(", "),
      warnings > 0 && counted(warnings, "warning"),
      status !== "failed" && recipe?.repairs.length > 0 && `repaired by ${recipe.repairs.join(", ")}`,
      seconds != null && `took ${formatSeconds(seconds)}`,
    ])));
}

// The shapes check only says that each shape runs. What it gives there is the accuracy check's.
const CHECK_TITLES = { shapes: "Runs at every shape" };

function checksCard({ checks }) {
  return checks.length > 0 && card("Checks", h("ul.checks", checks.map(({ name, result, detail }) =>
    h("li", h("strong", CHECK_TITLES[name] ?? capitalized(name)), badge(result), quiet(detail)))));
}

function latencyCard({ latency: { p50_seconds: p50, p99_seconds: p99, method, runs, shapes } }) {
  if (p50 == null || p99 == null) return null;
  const line = (name, seconds) =>
    h("li", h("span.quiet", name), bar(seconds / (p99 || 1)), h("strong", formatSeconds(seconds)));
  return card("Latency",
    h("ul.latency", line("p50", p50), line("p99", p99)),
    quiet(listed([runs && counted(runs, "run"), LATENCY_METHODS[method]], " "),
      shapes && [", at ", h("code", formatShapes(shapes))]));
}

function formatPrecision({ precision, int8_share: share }) {
  return listed([precision ?? "–", share != null && `(${Math.round(100 * share)}% of the work)`], " ");
}

// Only the best attempt at each precision has an outcome.
function candidatesCard({ attempts }) {
  const candidates = attempts.filter(({ outcome }) => outcome);
  if (candidates.length < 2) return null;
  const rows = candidates.map((each) => [
    formatPrecision(each),
    formatSeconds(each.latency_seconds) ?? "–",
    formatSize(each.memory_bytes) ?? "–",
    formatSize(each.engine_bytes) ?? "–",
    formatAgreement(each.agreement) ?? "–",
    ["slower", "passed"].includes(each.outcome) ? each.outcome : badge(each.outcome === "kept" ? "passed" : "error", each.outcome),
  ]);
  return card("Precisions compared",
    table("Precisions compared", ["Precision", "Latency", "Memory", "Size", "Agreement", "Result"], rows));
}

function attemptsCard({ attempts }) {
  if (attempts.length < 2 || attempts.every(({ outcome }) => outcome)) return null;
  const rows = attempts.map(({ workspace, optimization_level: level, repairs, seconds, findings, agreement, ...kind }, index) => [
    index + 1,
    formatPrecision(kind),
    findings.length
      ? h("span.row", findings.map(({ severity, code }) => badge(severity, [spoken(severity), code])))
      : "none",
    repairs.join(", ") || "none",
    formatSize(workspace.applied_bytes) ?? "–",
    level ?? "default",
    formatAgreement(agreement) ?? "–",
    formatSeconds(seconds) ?? "–",
  ]);
  return card("Attempts",
    table("Attempts", ["Attempt", "Precision", "Findings", "Repairs", "Workspace", "Level", "Agreement", "Took"], rows));
}

function engineCard({ engine, platform, precision, workspace, inputs, reference, source, interface: contract }) {
  if (!engine && !platform) return null;
  const tensors = (list) => list?.map(({ name, dtype, dims }) =>
    h("p", h("code", name), " ", h("span.quiet", `${dtype}, ${formatShape(dims)}`)));
  const { requested_bytes: asked, effective_bytes: effective } = workspace;
  return card(engine ? "Engine" : "What was tried", facts([
    ["File", engine && listed([engine.path, formatSize(engine.bytes)])],
    ["Backend", platform && formatPlatform(platform)],
    ["Precision", precision],
    ["Workspace", listed([
      effective != null && `${formatSize(effective)} in effect`,
      asked != null && `${formatSize(asked)} asked for`,
    ])],
    ["Tested on", inputs && listed([`${inputs} inputs`, REFERENCES[reference]], ", against ")],
    ["Inputs", tensors(contract?.inputs)],
    ["Outputs", tensors(contract?.outputs)],
    ["Engine SHA-256", engine && h("code", engine.sha256)],
    ["ONNX SHA-256", source && h("code", source.sha256)],
  ], "pairs"));
}
