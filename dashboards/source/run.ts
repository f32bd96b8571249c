// The Run dashboard: one rank in detail, then all ranks side by side.

import type { Dashboard, Panel } from "@grafana/schema";
import { faults, largestBatch, options, runPeak, runPeakOrigins, runPeakPlace, stepPeakOrigins } from "./causes.js";
import { choice, dashboard, deviceChoice, processChoices } from "./dashboard.js";
import { exits, marks } from "./exits.js";
import {
  baseline,
  besideTensors,
  cached,
  capacity,
  cardParts,
  hostParts,
  modelKinds,
  neutral,
  nonModel,
  peak,
  peakKinds,
  phases,
} from "./palette.js";
import { bars, type Caption, eachOf, figure, graph, stacks } from "./panels.js";
import {
  highest,
  lastOfShown,
  lastSeen,
  lineOfNewest,
  newest,
  ofRank,
  ofRun,
  ofShown,
  onDevice,
  onTrainingDevices,
  series,
} from "./select.js";
import { table } from "./table.js";

const peakPart = (kind: string): string => onDevice("step_peak_breakdown_bytes", `kind="${kind}"`);
// A fatal error takes the counter away before it is scraped.
const diedOfIt = lastSeen(series("trainer_exit_timestamp_seconds", ofRun, 'reason="oom"'));
const ooms = series("oom_total", ofRun);
// increase() would miss errors from before the first scrape, and extrapolates.
const newOoms = `${lastSeen(ooms)} - (${ooms} offset $__range or 0 * ${lastSeen(ooms)})`;

const figures: [number, Panel][] = [
  [
    3,
    figure({
      title: "Ranks alive",
      description: "The ranks of this run that are publishing now.",
      unit: "none",
      expr: `count(group by (rank) (${series("start_timestamp_seconds", ofRun)})) or vector(0)`,
    }),
  ],
  [
    3,
    figure({
      title: "Steps",
      description: "Steps that this process has finished.",
      unit: "locale",
      expr: lastOfShown(series("steps_total", ...ofRank)),
    }),
  ],
  [
    3,
    figure({
      title: "Step time",
      description: "Host time of the last finished step.",
      unit: "s",
      expr: lastOfShown(series("last_step_duration_seconds", ...ofRank)),
    }),
  ],
  [
    3,
    figure({
      title: "Step peak",
      description: "The most that was allocated in the last finished step.",
      unit: "bytes",
      expr: lastOfShown(onDevice("step_peak_bytes")),
    }),
  ],
  [
    6,
    figure({
      title: "A step's peak is in",
      description: "The phase and scope that most often made a step's peak, in the time range.",
      unit: "none",
      expr: `topk(1, ${ofShown(`count_over_time(${onDevice("step_peak_info")}[$__range])`)})`,
      text: "{{phase}} {{scope}}",
    }),
  ],
  [
    3,
    figure({
      title: "Headroom",
      description: "What could still be allocated at the recent peak, given the CUDA context and other processes.",
      unit: "bytes",
      expr: lastOfShown(onDevice("headroom_bytes")),
    }),
  ],
  [
    3,
    figure({
      title: "Out of memory",
      description: "Out-of-memory errors, fatal or not, of all this run's processes in the time range.",
      unit: "none",
      expr: `sum(max by (trainer, device) (${newOoms}) or group by (trainer) (${diedOfIt}))`,
      alarmAt: 1,
    }),
  ],
];

// Far above a small model, capacity would flatten the stack to nothing.
const room = lineOfNewest(onDevice("capacity_bytes"));
const ceiling = `${room} < 10 * ${lineOfNewest(onDevice("lifetime_peak_bytes"))} or on () label_replace(${room}, "far", "_far", "", "")`;

const memory = graph({
  title: "Memory under capacity",
  description:
    "The stack is whatever moment of a step the scrape met. The peak line is the exact high-water mark of the last two minutes or more, so it misses no spike. Capacity is drawn once the peak has passed a tenth of it.",
  unit: "bytes",
  queries: [
    ...eachOf(modelKinds, (kind) => lineOfNewest(onDevice("model_data_bytes", `kind="${kind}"`))),
    { expr: lineOfNewest(onDevice("non_model_data_bytes")), legend: "non_model" },
    { expr: lineOfNewest(onDevice("cached_bytes")), legend: "cached" },
    { expr: lineOfNewest(highest(onDevice("recent_peak_bytes"))), legend: "peak" },
    { expr: ceiling, legend: "capacity{{far}}" },
  ],
  palette: { ...peakKinds, cached, peak, capacity, capacity_far: { ...capacity, name: "Capacity, far above" } },
  stacked: true,
  lines: { peak: "solid", capacity: "dash", capacity_far: "hidden" },
});

const peakNow = bars({
  title: "What the peak is made of",
  description: "The parts of the last finished step's peak, at the instant of that peak. They sum to it.",
  palette: peakKinds,
  part: (kind) => lastOfShown(peakPart(kind)),
});

const peakOverTime = graph({
  title: "The peak, step by step",
  description: "What the peak of the last finished step was made of, at each scrape.",
  unit: "bytes",
  queries: eachOf(peakKinds, (kind) => lineOfNewest(peakPart(kind))),
  palette: peakKinds,
  stacked: true,
});

const phasePeaks = graph({
  title: "Peak of each phase",
  description: "The most that was allocated in each phase of the last finished step, and in the last evaluation.",
  unit: "bytes",
  queries: [{ expr: `max by (phase) (${newest(highest(onDevice("phase_peak_bytes")))})`, legend: "{{phase}}" }],
  palette: phases,
});

const stepEnd = graph({
  title: "End-of-step baseline",
  description:
    "What each step leaves allocated. It is flat after warm-up, and a steady rise is a leak. The axis doesn't start at zero.",
  unit: "bytes",
  queries: [{ expr: lineOfNewest(onDevice("step_end_bytes")), legend: "baseline" }],
  palette: { baseline },
  zoomed: true,
});

const host = graph({
  title: "The process on the host",
  description:
    "The process's own pages, those that only one of its workers has, and pinned memory. A steady rise in one of them is a leak. The kernel takes back the pages of mapped files when it needs them.",
  unit: "bytes",
  queries: [{ expr: `max by (part) (${newest(series("process_resident_bytes", ...ofRank))})`, legend: "{{part}}" }],
  palette: hostParts,
});

const card = graph({
  title: "The whole GPU",
  description:
    "The GPU line of `highwater-report show` over time: what this process holds, what others hold, and what is free. The parts sum to the card.",
  empty: "This device is no GPU",
  unit: "bytes",
  queries: eachOf(cardParts, (part) => lineOfNewest(onDevice("card_bytes", `part="${part}"`))),
  palette: cardParts,
  stacked: true,
});

const restOfGpu = graph({
  title: "On the GPU, beside tensors",
  description:
    "What the process holds outside its allocator, such as the context, NCCL's buffers and other libraries' memory, and what its CUDA graphs keep for a replay. A steady rise is a leak.",
  unit: "bytes",
  queries: [
    { expr: lineOfNewest(onDevice("outside_allocator_bytes")), legend: "outside" },
    { expr: lineOfNewest(onDevice("graph_pool_bytes")), legend: "graph_pools" },
  ],
  palette: besideTensors,
});

function scopes(caption: Caption, measure: "growth" | "retained", column: string, colour: string): Panel {
  const most = (metric: string, ...matchers: string[]): string =>
    `max by (scope, phase) (${ofShown(`max_over_time(${onDevice(metric, ...matchers)}[$__range])`)})`;
  const depth = 'depth=~"$depth"';
  const unscoped = `label_replace(${most(`unscoped_${measure}_bytes`)}, "scope", "(no scope)", "", "")`;
  const whole = `(${most(`scope_${measure}_bytes`, depth)} or ${unscoped})`;
  const own = `topk(20, ${most(`scope_own_${measure}_bytes`, depth)} or ${whole})`;
  return table({
    ...caption,
    empty: "No scope has run",
    sortBy: column,
    descending: true,
    columns: [
      { title: "Scope", label: "scope" },
      { title: "Phase", label: "phase", words: phases, width: 100 },
      { title: column, expr: own, unit: "bytes", bar: colour },
      { title: "With inner scopes", expr: `${whole} and ${own}`, unit: "bytes", width: 140 },
    ],
  });
}

const growth = scopes(
  {
    title: "Scopes that grow most",
    description: "A scope's peak minus its start, apart from the scopes inside it: the highest in the time range.",
  },
  "growth",
  "Growth",
  nonModel.colour,
);

const retained = scopes(
  {
    title: "Scopes that retain most",
    description:
      "A scope's end minus its start, apart from the scopes inside it: the highest in the time range. In the forward pass these are the activations kept for the backward pass.",
  },
  "retained",
  "Retained",
  neutral,
);

const ofRanks = (read: (selector: string) => string, metric: string, ...matchers: string[]): string =>
  onTrainingDevices((...device) => read(series(metric, ofRun, ...matchers, ...device)));
// Each rank's newest living process, or else the last one that was seen alive.
const shownOfEachRank = `topk by (rank) (1, ${series("start_timestamp_seconds", ofRun)} or on (rank) ${lastSeen(series("status_timestamp_seconds", ofRun))})`;
const byRank = (metric: string, ...matchers: string[]): string =>
  `max by (rank, device) (${ofRanks(lastSeen, metric, ...matchers)} and on (trainer) ${shownOfEachRank})`;

const rankPeaks = stacks({
  title: "Ranks side by side",
  description:
    "The last step's peak on each rank's GPUs, or on the host if it has none: the 16 highest, highest first.",
  palette: peakKinds,
  part: (kind) => byRank("step_peak_breakdown_bytes", `kind="${kind}"`),
  order: `label_replace(label_join(-${byRank("step_peak_bytes")}, "bar", ", ", "rank", "device"), "bar", "Rank $1", "bar", "(.*)")`,
  limit: 16,
});

const rankLines = graph({
  title: "Recent peak of each rank",
  description:
    "Each rank's high-water mark over the last two minutes or more. One line above the rest is the rank that runs out first.",
  unit: "bytes",
  queries: [{ expr: `max by (rank) (${ofRanks(highest, "recent_peak_bytes")})`, legend: "Rank {{rank}}" }],
});

const ended = exits(
  {
    title: "How its processes ended",
    description: "Every rank's exits in the time range, with what was running.",
    empty: "None has ended in this time range",
  },
  (metric, ...matchers) => lastSeen(series(metric, ofRun, ...matchers)),
  'reason!=""',
);

export const run: Dashboard = dashboard({
  title: "Run",
  description: "What to change in one run, what makes its peak, and how its ranks compare.",
  variables: [
    ...processChoices("(start|trainer_exit)_timestamp_seconds"),
    deviceChoice(),
    choice({
      name: "depth",
      title: "Scope depth",
      description: "How many scopes enclose those in the tables.",
      from: series("scope_growth_bytes", ...ofRank),
      sort: "numerical",
      all: "or several",
    }),
  ],
  marks,
  rows: [
    { height: 3, panels: figures },
    {
      height: 5,
      panels: [
        [17, faults],
        [3, runPeak],
        [4, runPeakPlace],
      ],
    },
    {
      height: 5,
      panels: [
        [17, options],
        [7, largestBatch],
      ],
    },
    {
      height: 10,
      panels: [
        [17, memory],
        [7, peakNow],
      ],
    },
    {
      height: 12,
      panels: [
        [17, stepPeakOrigins],
        [7, runPeakOrigins],
      ],
    },
    {
      height: 8,
      panels: [
        [8, peakOverTime],
        [8, phasePeaks],
        [8, stepEnd],
      ],
    },
    {
      height: 8,
      panels: [
        [8, card],
        [8, restOfGpu],
        [8, host],
      ],
    },
    {
      height: 10,
      panels: [
        [12, growth],
        [12, retained],
      ],
    },
    {
      height: 8,
      panels: [
        [12, rankPeaks],
        [12, rankLines],
      ],
    },
    { height: 6, panels: [[24, ended]] },
  ],
});
