// The Fleet dashboard: every GPU and trainer.

import type { Dashboard } from "@grafana/schema";
import { dashboard } from "./dashboard.js";
import { exits } from "./exits.js";
import { filterChoices, lastOfTrainers, ofGpus, ofNodes, ofTrainers } from "./owners.js";
import { baseline, gpuParts, peak, unattributed } from "./palette.js";
import { eachOf, figure, graph, stacks } from "./panels.js";
import { onTrainingDevices, series } from "./select.js";
import { table } from "./table.js";

// Embedded exporters can report a GPU too. The exporter that accounts for most of it is believed.
const bestView = `bottomk by (uuid) (1, ${ofGpus("gpu_memory_breakdown_bytes", 'part="unattributed"')})`;
const part = (key: string): string =>
  `max by (uuid) (${series("gpu_memory_breakdown_bytes", ofNodes, `part="${key}"`)} and on (uuid, instance) ${bestView})`;

const answering = `max by (uuid) (${ofGpus("gpu_up")})`;
const described = `topk by (uuid) (1, ${ofGpus("gpu_info")} and on (uuid, instance) ${bestView} or on (uuid) ${ofGpus("gpu_info")})`;
const free = `max by (uuid) (${ofGpus("gpu_memory_free_bytes")})`;
const headroom = `(min by (uuid) (${series("headroom_bytes")}) and ${free} or ${free})`;
const named = (expr: string): string =>
  `${expr} * on (uuid) group_left (bar) label_join(${described}, "bar", " GPU ", "instance", "index")`;

const onDevices = (metric: string): string => onTrainingDevices((...device) => ofTrainers(metric, ...device));
const process = "run, rank, trainer";

const steps = `max by (${process}, instance) (${ofTrainers("steps_total")})`;
const owner = `topk by (trainer) (1, ${series("workload_info")})`;

const noGpu = "No exporter reports a GPU";

const gpus = table({
  title: "All GPUs",
  description:
    "Every GPU and MIG instance. Headroom is the least that any of its trainers could still allocate at its recent peak, or the free memory if it has no trainer.",
  empty: noGpu,
  sortBy: "Headroom",
  columns: [
    { title: "Node", label: "instance" },
    { title: "GPU", label: "index", width: 70 },
    { title: "Model", label: "name" },
    {
      title: "State",
      expr: `${answering} * on (uuid) group_left (instance, index, name) ${described}`,
      unit: "none",
      words: { 0: { name: "not answering", colour: peak.colour }, 1: { name: "answering", colour: baseline.colour } },
      width: 130,
    },
    { title: "Headroom", expr: headroom, unit: "bytes", width: 120 },
    { title: "Unattributed", expr: part("unattributed"), unit: "bytes", width: 120 },
    { title: "Capacity", expr: `max by (uuid) (${ofGpus("gpu_memory_capacity_bytes")})`, unit: "bytes", width: 110 },
    { title: "UUID", label: "uuid", width: 370 },
  ],
});

const trainers = table({
  title: "All trainers",
  description:
    "Every living trainer, on its fullest GPU, or on the host if it has none. A run's name opens its dashboard.",
  empty: "No trainer is running",
  sortBy: "Headroom",
  columns: [
    { title: "Run", label: "run", linked: true },
    { title: "Rank", label: "rank", width: 70 },
    { title: "Node", label: "instance" },
    { title: "User", label: "user", width: 110 },
    { title: "Pod", label: "workload_pod" },
    { title: "Headroom", expr: `min by (${process}) (${onDevices("headroom_bytes")})`, unit: "bytes", width: 120 },
    {
      title: "Recent peak",
      expr: `max by (${process}) (${onDevices("recent_peak_bytes")})`,
      unit: "bytes",
      width: 120,
    },
    {
      title: "Steps",
      expr: `topk by (trainer) (1, ${steps} * on (trainer) group_left (user, workload_pod) ${owner} or on (trainer) ${steps})`,
      unit: "locale",
      width: 100,
    },
    {
      title: "Step time",
      expr: `max by (${process}) (${ofTrainers("last_step_duration_seconds")})`,
      unit: "s",
      width: 100,
    },
    { title: "Process", label: "trainer", width: 100 },
  ],
});

const died = 'reason!="finished"';
const anyExporter = `0 * group(${series("build_info", ofNodes)})`;

const figures = [
  figure({
    title: "GPUs",
    description: "GPUs and MIG instances that the exporters know of.",
    unit: "none",
    expr: `count(${answering}) or ${anyExporter}`,
  }),
  figure({
    title: "Not answering",
    description: "GPUs for which NVML fails or hangs.",
    unit: "none",
    expr: `sum(1 - ${answering})`,
    alarmAt: 1,
  }),
  figure({
    title: "Trainers",
    description: "Living trainers: one for each rank.",
    unit: "none",
    expr: `count(group by (trainer) (${ofTrainers("start_timestamp_seconds")})) or ${anyExporter}`,
  }),
  figure({
    title: "Deaths",
    description: "Trainers that ended without finishing, in the time range.",
    unit: "none",
    expr: `count(group by (trainer) (${lastOfTrainers("trainer_exit_timestamp_seconds", died)})) or ${anyExporter}`,
    alarmAt: 1,
  }),
  figure({
    title: "Least headroom",
    description: "What could still be allocated on the fullest GPU at its recent peak.",
    unit: "bytes",
    expr: `min(${headroom})`,
  }),
  figure({
    title: "Unattributed",
    description: "GPU memory in use that no trainer accounts for, over all GPUs.",
    unit: "bytes",
    expr: `sum(${part("unattributed")})`,
    swatch: unattributed,
  }),
];

const breakdown = stacks({
  title: "GPU memory, least headroom first",
  empty: noGpu,
  description:
    "What fills the 16 GPUs with least headroom, now. Cached is held by a trainer's allocator in no tensor. Outside is a trainer's memory beyond its allocator, such as the CUDA context.",
  palette: gpuParts,
  part,
  order: named(headroom),
  limit: 16,
});

const total = graph({
  title: "All GPU memory",
  description: "The same parts, summed over the GPUs. The stack reaches their capacity.",
  unit: "bytes",
  queries: eachOf(gpuParts, (key) => `sum(${part(key)})`),
  palette: gpuParts,
  stacked: true,
});

const unaccounted = graph({
  title: "Memory that no trainer accounts for",
  empty: noGpu,
  description:
    "The ten GPUs with most of it: other programs, trainers that don't publish, and the CUDA context of a trainer whose process id NVML can't confirm, as in a container. nvidia-smi on the node names the processes.",
  unit: "bytes",
  queries: [{ expr: `topk(10, ${named(part("unattributed"))})`, legend: "{{bar}}" }],
});

const deaths = exits(
  {
    title: "Recent deaths",
    description:
      "Trainers that ended without finishing, and what they were running. Killed means that it died without writing how it ended. Allocated is its last reading.",
    empty: "No trainer died in this time range",
  },
  lastOfTrainers,
  died,
);

export const fleet: Dashboard = dashboard({
  title: "Fleet",
  description: "Which GPUs are nearly full, which trainers died, and what memory no trainer accounts for.",
  variables: filterChoices,
  rows: [
    { height: 3, panels: figures.map((panel) => [4, panel]) },
    { height: 10, panels: [[24, breakdown]] },
    { height: 6, panels: [[24, deaths]] },
    {
      height: 8,
      panels: [
        [12, unaccounted],
        [12, total],
      ],
    },
    { height: 8, panels: [[24, trainers]] },
    { height: 8, panels: [[24, gpus]] },
  ],
});
