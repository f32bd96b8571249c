// PromQL that several dashboards share.

/** A Grafana variable, written in one of its formats. */
export function formatted(variable: string, format: string): string {
  return `\${${variable}:${format}}`;
}

/**
 * Matches a label against a variable that holds users' text. Grafana 11 leaves double quotes
 * unescaped by default, so this takes its regex format in a raw string, where quotes and
 * backslashes need no second escape.
 */
export function matches(label: string, variable: string = label): string {
  return `${label}=~\`${formatted(variable, "regex")}\``;
}

export function series(metric: string, ...matchers: string[]): string {
  return `highwater_${metric}${matchers.length > 0 ? `{${matchers.join(", ")}}` : ""}`;
}

/** The last value in the time range, so that a dead trainer can still be looked at. */
export function lastSeen(selector: string): string {
  return `last_over_time(${selector}[$__range])`;
}

/** The highest value since the previous point, so that zooming out hides no spike. */
export function highest(selector: string): string {
  return `(max_over_time(${selector}[$__interval]) or ${selector})`;
}

/** A metric for each trainer's GPUs, or for the host if it has none. */
export function onTrainingDevices(read: (...matchers: string[]) => string): string {
  return `(${read('device!="cpu"')} or on (trainer) ${read()})`;
}

export const ofRun: string = matches("run");
export const ofRank: string[] = [ofRun, 'rank="$rank"'];

/** A metric of the chosen rank and device. */
export function onDevice(metric: string, ...matchers: string[]): string {
  return series(metric, ...ofRank, 'device=~"$device"', ...matchers);
}

const ofProcess = (metric: string): string => series(metric, ...ofRank, 'trainer=~"$trainer"');
const started = ofProcess("start_timestamp_seconds");

/**
 * Keeps, at each moment, the newest of the chosen rank's living processes. A restart then continues
 * the same line, and two processes with the same rank are never added up.
 */
export function newest(expr: string): string {
  return `${expr} and on (trainer) topk(1, ${started})`;
}

/**
 * Keeps one of the chosen rank's processes: the newest living one, or else the last one that was
 * seen alive, or else one that died before its first scrape.
 */
export function ofShown(expr: string): string {
  const dead = ["status_timestamp_seconds", "trainer_exit_timestamp_seconds"].map(ofProcess).map(lastSeen);
  return `${expr} and on (trainer) topk(1, ${[started, ...dead].join(" or on () ")})`;
}

/** One number from several series. Taking the `max` first drops the copies from a second scrape job. */
function single(expr: string, total: "max" | "sum"): string {
  return total === "max" ? `max(${expr})` : `sum(max by (kind) (${expr}))`;
}

/** One line of a graph, which follows the rank through restarts. */
export function lineOfNewest(expr: string, total: "max" | "sum" = "max"): string {
  return single(newest(expr), total);
}

/** The last value of the process that is shown. */
export function lastOfShown(selector: string, total: "max" | "sum" = "max"): string {
  return single(ofShown(lastSeen(selector)), total);
}
