// What the dashboards have in common: layout, variables and links.

import {
  type AnnotationQuery,
  type Dashboard,
  DashboardCursorSync,
  type Panel,
  type VariableModel,
} from "@grafana/schema";
import { type Caption, datasource } from "./panels.js";
import { lastSeen, ofRank, ofRun, series } from "./select.js";

/** Panels side by side, each with its width out of 24. */
interface Row {
  height: number;
  panels: [number, Panel][];
}

// The schema names these numbers in enums that it doesn't export.
const onTimeRangeChange = 2;
const sorts = { alphabetical: 1, numerical: 3 } as const;

interface Choice {
  name: string;
  title: string;
  description: string;
  /** The series whose label gives the values. */
  from: string;
  label?: string;
  sort?: keyof typeof sorts;
  all?: "or one" | "or several";
}

export function choice({ name, title, description, from, label, sort, all }: Choice): VariableModel {
  return {
    type: "query",
    name,
    label: title,
    description,
    datasource,
    query: `label_values(${from}, ${label ?? name})`,
    refresh: onTimeRangeChange,
    sort: sorts[sort ?? "alphabetical"],
    multi: all === "or several",
    includeAll: all !== undefined,
    ...(all && { allValue: ".*", current: { text: "All", value: "$__all" } }),
  };
}

/** Run, rank and process, among those that have one of these metrics. */
export function processChoices(metrics: string): VariableModel[] {
  const from = (...matchers: string[]): string => `{${[`__name__=~"highwater_${metrics}"`, ...matchers].join(", ")}}`;
  return [
    choice({ name: "run", title: "Run", description: "The job's name.", from: from() }),
    choice({
      name: "rank",
      title: "Rank",
      description: "The rank shown in detail.",
      from: from(ofRun),
      sort: "numerical",
    }),
    choice({
      name: "trainer",
      title: "Process",
      description:
        "All follows the rank's newest living process through restarts. Choose one to see an earlier process or a twin.",
      from: from(...ofRank),
      all: "or one",
    }),
  ];
}

/**
 * Grafana keeps a variable's value for as long as the list has it. So beside a GPU the host has another
 * name and value than `cpu`, and a reader who comes from a run without a GPU lands on the first GPU.
 */
export function deviceChoice(): VariableModel {
  const [gpus, cpu] = ['device!="cpu"', 'device="cpu"'].map((it) => lastSeen(series("probe_info", ...ofRank, it)));
  const main = `label_join(${gpus} or on () ${cpu}, "shown", "", "device")`;
  const host = `label_replace(label_replace(${cpu} and on () ${gpus}, "shown", "host", "", ""), "device", "cpu|host", "", "")`;
  return {
    ...choice({ name: "device", title: "Device", description: "The device shown in detail.", from: "" }),
    query: `query_result(group by (device, shown) (${main} or ${host}))`,
    regex: '/device="(?<value>[^"]+)".*shown="(?<text>[^"]+)"/',
  };
}

function arrange(rows: Row[]): Panel[] {
  const placed: Panel[] = [];
  let y = 0;
  for (const { height, panels } of rows) {
    let x = 0;
    for (const [width, panel] of panels) {
      placed.push({ id: placed.length + 1, gridPos: { x, y, w: width, h: height }, datasource, ...panel });
      x += width;
    }
    y += height;
  }
  return placed;
}

interface Page extends Caption {
  variables: VariableModel[];
  marks?: AnnotationQuery[];
  rows: Row[];
}

export function dashboard({ title, description, variables, marks, rows }: Page): Dashboard {
  return {
    uid: `highwater-${title.toLowerCase()}`,
    title: `Highwater: ${title}`,
    description,
    tags: ["highwater"],
    schemaVersion: 39,
    editable: true,
    graphTooltip: DashboardCursorSync.Crosshair,
    refresh: "30s",
    time: { from: "now-30m", to: "now" },
    links: [
      {
        type: "dashboards",
        title: "Highwater",
        tags: ["highwater"],
        asDropdown: false,
        icon: "dashboard",
        includeVars: true,
        keepTime: true,
        targetBlank: false,
        tooltip: "",
      },
    ],
    templating: {
      list: [
        { type: "datasource", name: "datasource", label: "Data source", query: "prometheus", refresh: 1 },
        ...variables,
      ],
    },
    annotations: { list: marks ?? [] },
    panels: arrange(rows),
  };
}
