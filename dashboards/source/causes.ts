// The Run dashboard's panels on why memory is high: findings, the run's worst moment, and origins.

import type { Panel } from "@grafana/schema";
import { capitalised, gpuParts, origins, type Palette, peak, phases } from "./palette.js";
import { bars, type Caption, eachOf, figure, graph } from "./panels.js";
import { lastOfShown, lastSeen, lineOfNewest, ofRank, ofShown, onDevice, series } from "./select.js";
import { table } from "./table.js";
import words from "./words.json" with { type: "json" };

const wording = (names: Record<string, string>, colour: string): Palette =>
  Object.fromEntries(Object.entries(names).map(([kind, name]) => [kind, { name: capitalised(name), colour }]));

// A living trainer withdraws a finding that no longer holds, so only a dead one's are looked up in the past.
function standing(metric: string, labels: string): string {
  const found = series(metric, ...ofRank);
  const alive = series("start_timestamp_seconds", ...ofRank);
  return `max by (${labels}) (${ofShown(`(${found} or ${lastSeen(found)} unless on (trainer) ${alive})`)})`;
}

const allFindings = standing("finding_bytes", "kind, scope, phase, device");
// A finding has no label for its level. It is a fault if the faults of its kind have room for it.
const faultsOnly = `(${allFindings} <= on (kind, device) group_left () ${standing("fault_bytes", "kind, device")})`;

function findings(caption: Caption, heading: string, colour: string, expr: string): Panel {
  return table({
    ...caption,
    sortBy: "Size",
    descending: true,
    columns: [
      { title: heading, label: "kind", words: wording(words.findings, colour), width: 180 },
      { title: "Size", expr: `label_join(${expr}, "cure", "", "kind")`, unit: "bytes", width: 100 },
      { title: "Scope", label: "scope" },
      { title: "Phase", label: "phase", words: phases, width: 100 },
      { title: "Device", label: "device", width: 80 },
      { title: "What to try", label: "cure", words: wording(words.cures, "text"), width: 720 },
    ],
  });
}

export const faults: Panel = findings(
  {
    title: "Faults",
    description:
      "The bugs that the trainer has found, on all its devices. The live page and `highwater-report show` give each one's holder, its line and its own cure.",
    empty: "No fault was found",
  },
  "Fault",
  peak.colour,
  faultsOnly,
);

export const options: Panel = findings(
  {
    title: "Options",
    description: "Ways to need less memory. None of them is a bug. `highwater-report plan` tells what each would save.",
    empty: "No options",
  },
  "Option",
  "text",
  `${allFindings} unless ${faultsOnly}`,
);

export const largestBatch: Panel = figure({
  title: "Largest batch",
  description: "The largest batch that would fit on this device, from a replay of the run's own steps.",
  unit: "locale",
  expr: lastOfShown(onDevice("largest_batch")),
});

export const runPeak: Panel = figure({
  title: "The run's peak",
  description: "The most that this process ever had allocated: in a step, in loading or in evaluation.",
  unit: "bytes",
  expr: lastOfShown(onDevice("lifetime_peak_bytes")),
});

// Each place is a series of its own, so for a dead trainer this takes the one that was served last.
const places = onDevice("lifetime_peak_info");
const lastServed = `max_over_time(timestamp(${places})[$__range:15s])`;

export const runPeakPlace: Panel = figure({
  title: "The run's peak is in",
  description: "The phase and scope that were running at the worst moment of the whole run.",
  unit: "none",
  expr: `topk(1, ${ofShown(places)}) or on () topk(1, ${ofShown(lastServed)})`,
  text: "{{phase}} {{scope}}",
});

const modelAndOrigins: Palette = { model: gpuParts.model, ...origins };

/** Model data as a whole, or one origin, in the peak whose metrics begin with `prefix`. */
function part(prefix: string, key: string, read: (selector: string, total: "max" | "sum") => string): string {
  return key === "model"
    ? read(onDevice(`${prefix}_breakdown_bytes`, 'kind!="non_model"'), "sum")
    : read(onDevice(`${prefix}_origin_bytes`, `origin="${key}"`), "max");
}

export const runPeakOrigins: Panel = bars({
  title: "The run's peak by origin",
  description: "Model data, and the rest by when it was allocated, at the worst moment of the whole run.",
  palette: modelAndOrigins,
  part: (key) => part("lifetime_peak", key, lastOfShown),
});

export const stepPeakOrigins: Panel = graph({
  title: "The step's peak by origin",
  description:
    "Model data, and the rest by when it was allocated, at the peak of the last finished step. If the part from earlier steps keeps rising, memory leaks.",
  unit: "bytes",
  queries: eachOf(modelAndOrigins, (key) => part("step_peak", key, lineOfNewest)),
  palette: modelAndOrigins,
  stacked: true,
});
