// The name and colour of each thing, by label value. The live page and the reports use the same colours.

import words from "./words.json" with { type: "json" };

export interface Swatch {
  name: string;
  colour: string;
}

export type Palette = Record<string, Swatch>;

const parameters = "#2f6fde";
const gradients = "#19a5a0";
const optimizer = "#8a5cd6";
const other = "#6b7fa3";
const idle = "#d0d7de";

export const peak: Swatch = { name: "Peak", colour: "#d1242f" };
export const capacity: Swatch = { name: "Capacity", colour: "text" };
export const baseline: Swatch = { name: "End of step", colour: "#3fa45b" };
export const nonModel: Swatch = { name: "Non-model data", colour: "#f29d38" };
export const cached: Swatch = { name: "Cached", colour: "#e3cf7a" };
export const unattributed: Swatch = { name: "Unattributed", colour: "#d96ba0" };
export const neutral = other;

export const capitalised = (name: string): string => name[0].toUpperCase() + name.slice(1);

/** Gives each key of `colours` the name that the reports have for it. */
function named<Key extends string>(names: Record<Key, string>, colours: Record<Key, string>): Palette {
  const keys = Object.keys(colours) as Key[];
  return Object.fromEntries(keys.map((key) => [key, { name: capitalised(names[key]), colour: colours[key] }]));
}

export const modelKinds: Palette = named(words.modelData, { parameters, gradients, optimizer, other });

export const peakKinds: Palette = { ...modelKinds, non_model: nonModel };

export const gpuParts: Palette = {
  model: { name: "Model data", colour: parameters },
  non_model: nonModel,
  cached,
  outside: { name: "Outside", colour: "#b0795a" },
  unattributed,
  driver: { name: "Driver", colour: "#7d8590" },
  free: { name: "Free", colour: idle },
};

// What a trainer's process holds on the host.
export const hostParts: Palette = {
  process: { name: "Process", colour: "#56a9e8" },
  workers: { name: "Workers", colour: gradients },
  pinned: { name: "Pinned", colour: optimizer },
  mapped: { name: "Mapped files", colour: other },
};

// A whole GPU as one trainer sees it.
export const cardParts: Palette = {
  tensors: { name: "Tensors", colour: nonModel.colour },
  cache: { name: "Cache", colour: cached.colour },
  graph_pools: { name: "Graph pools", colour: other },
  outside: { ...gpuParts.outside, name: "Outside the allocator" },
  other_processes: { name: "Other processes", colour: unattributed.colour },
  unattributed: { name: "Outside, or other processes", colour: unattributed.colour },
  free: gpuParts.free,
};

export const besideTensors: Palette = { outside: cardParts.outside, graph_pools: cardParts.graph_pools };

// A phase has the colour of what it mostly allocates.
export const phases: Palette = {
  forward: { name: "Forward", colour: nonModel.colour },
  backward: { name: "Backward", colour: gradients },
  optimizer: { name: "Optimizer", colour: optimizer },
  eval: { name: "Evaluation", colour: "#56a9e8" },
  other: { name: "Other", colour: other },
};

// Non-model data, by when it was allocated.
export const origins: Palette = named(words.origins, {
  setup: "#b0795a",
  forward: phases.forward.colour,
  backward: "#de6438",
  optimizer: "#e3cf7a",
  eval: "#7fb547",
  other: "#d8b597",
  earlier: unattributed.colour,
  unknown: "#7d8590",
});

export const chunkStates: Palette = {
  compute: { name: "Compute", colour: nonModel.colour },
  hold: { name: "Hold", colour: parameters },
  hold_after_backward: { name: "Hold after backward", colour: optimizer },
  ready_for_reduce: { name: "Ready for reduce", colour: gradients },
  released: { name: "Released", colour: idle },
};

const device = "#76b900";
const host = "#56a9e8";

export const places: Palette = {
  device: { name: "Device", colour: device },
  host: { name: "Host", colour: host },
  none: { name: "Released", colour: idle },
};

export const directions: Palette = {
  to_device: { name: "To device", colour: device },
  to_host: { name: "To host", colour: host },
};
