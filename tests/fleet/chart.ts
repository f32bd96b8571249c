// Reads the rendered chart on standard input, and checks what kubernetes-validate can't. Its argument
// is the file of values that the chart was rendered with. It prints the Prometheus Operator's objects
// as TypeScript, so that tsc can check them against that operator's types.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { parse, parseAllDocuments } from "yaml";

const read = (path: string | number): string => readFileSync(path, "utf8");
const objects = parseAllDocuments(read(0)).map((document) => {
  assert.deepEqual(document.errors, []);
  return document.toJS();
});
const [daemonSet, service, monitor, rules, dashboards, trainer] = [
  "DaemonSet",
  "Service",
  "ServiceMonitor",
  "PrometheusRule",
  "ConfigMap",
  "Pod",
].map((kind) => objects.find((object) => object.kind === kind) ?? assert.fail(`the chart has no ${kind}`));

assert.deepEqual(rules.spec, parse(read("deploy/prometheus/alerts.yml")));
for (const name of ["fleet", "run", "chunks"]) {
  assert.deepEqual(JSON.parse(dashboards.data[`highwater-${name}.json`]), JSON.parse(read(`dashboards/${name}.json`)));
}

const exporter = daemonSet.spec.template;
for (const [selector, labels] of [
  [service.spec.selector, exporter.metadata.labels],
  [monitor.spec.selector.matchLabels, service.metadata.labels],
]) {
  assert.deepEqual({ ...labels, ...selector }, labels, "a selector matches nothing");
}
assert.equal(monitor.spec.endpoints[0].port, service.spec.ports[0].name);

for (const { spec } of [exporter, trainer]) {
  const { securityContext, volumeMounts } = spec.containers[0];
  assert(securityContext.runAsUser > 0 && !securityContext.privileged, "a pod is root, or privileged");
  assert.deepEqual(
    [spec.volumes[0], volumeMounts[0].subPath],
    [exporter.spec.volumes[0], exporter.spec.containers[0].volumeMounts[0].subPath],
    "the pods don't share a status directory",
  );
}

const values = parse(read(process.argv[2] ?? assert.fail("name the file of values")));
const client = values.gpuOperatorClient ? { "nvidia.com/gpu.deploy.client": "true" } : {};
assert.deepEqual(exporter.spec.nodeSelector ?? {}, { ...values.nodeSelector, ...client });
assert.deepEqual(trainer.spec.nodeSelector ?? {}, values.nodeSelector, "only the exporter is the Operator's client");
assert.deepEqual(exporter.metadata.annotations ?? {}, values.podAnnotations);

const [container] = exporter.spec.containers;
for (const page of ["docs/operating.md", "deploy/helm/highwater/values.yaml"]) {
  assert(read(page).includes(`nvidia.cdi.k8s.io/container.${container.name}:`), `${page} names another container`);
}
const stateDirectory = /STATE_DIRECTORY=(\S+)/.exec(read("deploy/Dockerfile"))?.[1];
const mounts: { mountPath: string; readOnly?: boolean }[] = container.volumeMounts;
assert(
  mounts.some((mount) => mount.mountPath === stateDirectory && !mount.readOnly),
  "the exporter can't write to the image's STATE_DIRECTORY",
);

console.log(`
import type { IPrometheusRule, IServiceMonitor } from "@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1";
export const monitor: IServiceMonitor = ${JSON.stringify(monitor, null, 2)};
export const rules: IPrometheusRule = ${JSON.stringify(rules, null, 2)};
`);
