// The Fleet dashboard's filters: by node, and by the namespace, pod, job and user of a trainer.

import type { VariableModel } from "@grafana/schema";
import { choice } from "./dashboard.js";
import { lastSeen, matches, series } from "./select.js";

const filters = [
  { name: "namespace", title: "Namespace", label: "workload_namespace" },
  { name: "pod", title: "Pod", label: "workload_pod" },
  { name: "job", title: "Job", label: "job_id" },
  { name: "user", title: "User", label: "user" },
];

export const ofNodes: string = matches("instance", "node");
const ofOwners = filters.map(({ name, label }) => matches(label, name));

export const filterChoices: VariableModel[] = [
  choice({
    name: "node",
    title: "Node",
    description: "The exporters to include.",
    from: series("build_info"),
    label: "instance",
    all: "or several",
  }),
  ...filters.map((filter) =>
    choice({
      ...filter,
      description: `Shows only the trainers of this ${filter.name}, and the GPUs that they use.`,
      from: series("workload_info", ofNodes),
      all: "or several",
    }),
  ),
];

const chosen = series("workload_info", ...ofOwners);
const theirGpus = `(${series("probe_info")} and on (trainer) ${chosen})`;

// These metrics lack the owner's labels, so the filters match them only when all are set to All.
// That keeps idle GPUs, and trainers that name no owner, in the unfiltered view.

/** A metric of the chosen trainers. */
export function ofTrainers(metric: string, ...matchers: string[]): string {
  const all = series(metric, ofNodes, ...matchers);
  return `(${series(metric, ofNodes, ...matchers, ...ofOwners)} or ${all} and on (trainer) ${chosen})`;
}

/** The last values of a metric of the chosen trainers, dead or alive. */
export function lastOfTrainers(metric: string, ...matchers: string[]): string {
  const read = (...owners: string[]): string => lastSeen(series(metric, ofNodes, ...matchers, ...owners));
  return `(${read(...ofOwners)} or ${read()} and on (trainer) ${lastSeen(chosen)})`;
}

/** A metric of the GPUs that the chosen trainers use. */
export function ofGpus(metric: string, ...matchers: string[]): string {
  const all = series(metric, ofNodes, ...matchers);
  return `(${series(metric, ofNodes, ...matchers, ...ofOwners)} or ${all} and on (uuid) ${theirGpus})`;
}
