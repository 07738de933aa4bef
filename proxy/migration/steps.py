"""The commands of the switch. At every point between two of them, one engine or both judge each write."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import orjson

from proxy.control.webhooks.beside_kyverno import STAGE_ANNOTATION, STAGE_KEY, SwitchStage
from proxy.kube.installation import DEFAULT_NAME
from proxy.kube.kyverno_handover import RESOURCE_MUTATING, RESOURCE_VALIDATING, RETIRING, YIELDING, hooks_of
from proxy.kube.kyverno_presence import KyvernoController
from proxy.migration.kyverno_installation import KyvernoInstallation
from proxy.migration.plan import MigrationPlan, SwitchStep
from proxy.values.json import Json, list_at, map_at, text_at

_VALUES: Final = "admission-proxy-values.yaml"
_RELEASE: Final = (DEFAULT_NAME, "k8s/chart", "-n", DEFAULT_NAME)
_SETTLE: Final = "sleep 3"
"""For the other replicas and API servers, whose watches may lag behind the one that we waited on."""


class Shell(NamedTuple):
    """Writes commands for the cluster that was read, with every word quoted."""

    kubeconfig: Path | None = None
    context: str | None = None

    def kubectl(self, *words: str) -> str:
        return self._command("kubectl", "--context", words)

    def helm(self, *words: str) -> str:
        return self._command("helm", "--kube-context", words)

    def migrate(self, *words: str) -> str:
        return self._command("admission-proxy migrate", "--context", words)

    def _command(self, program: str, context_flag: str, words: Sequence[str]) -> str:
        flags = {"--kubeconfig": self.kubeconfig, context_flag: self.context}
        return (
            f"{program} {shlex.join([*words, *(f'{flag}={value}' for flag, value in flags.items() if value)])}".strip()
        )


class Switch:
    def __init__(self, kyverno: KyvernoInstallation, plan: MigrationPlan, shell: Shell) -> None:
        self._kyverno = kyverno
        self._plan = plan
        self._shell = shell

    def steps(self, policy_resources: Sequence[str]) -> list[SwitchStep]:
        kyverno = self._kyverno
        runs = kyverno.runs(KyvernoController.ADMISSION)
        steps = [self._protect(policy_resources)] if policy_resources else []
        steps.append(self._install(beside=runs))
        if runs:
            steps += self._validate(), self._enforce()
            if hooks_of(kyverno.configurations, RESOURCE_MUTATING, RESOURCE_VALIDATING):
                steps.append(self._retire())
        if kyverno.deployments or kyverno.configurations:
            steps.append(self._remove())
        return [*steps, self._tidy()] if self._plan.while_kyverno_stays else steps

    def _protect(self, resources: Sequence[str]) -> SwitchStep:
        save = self._shell.kubectl("get", ",".join(resources), "-A", "-o", "yaml")
        return SwitchStep(
            "Save the policies, and protect their CRDs",
            "To delete a CRD deletes its policies, and helm uninstall deletes every CRD that is not marked.",
            [f"{save} > kyverno-policies.yaml", self._shell.migrate("--keep-crds")],
            [],
        )

    def _install(self, *, beside: bool) -> SwitchStep:
        shell = self._shell
        install = shell.helm(
            "upgrade", "--install", *_RELEASE, "--create-namespace", "--reset-then-reuse-values", "-f", _VALUES
        )
        commands = [
            f"{shell.migrate('-o', 'values')} > {_VALUES}",
            f'{install} --set image.repository="${{IMAGE:?}}"',
            self._rolled_out(),
        ]
        effect = (
            "Kyverno's policies judge our Pods too: if the rollout does not start, the Events in our namespace give "
            "the denial, and the value podLabels adds a label that a policy demands. Once it runs, "
            "it stands by: it denies and patches nothing, and logs what it would refuse. Compare that log with "
            "Kyverno's denials for as long as you like, and settle what is marked with ! above."
            if beside
            else "Kyverno's admission controller does not run, so the policies are enforced at once. First settle "
            "what is marked with ! above."
        )
        return SwitchStep(
            "Install admission-proxy",
            f"Run this in our source tree, with IMAGE set to the repository that you pushed the image to. {effect}",
            [*commands, self._wait(SwitchStage.STANDBY)] if beside else commands,
            [shell.helm("uninstall", DEFAULT_NAME, "-n", DEFAULT_NAME)],
        )

    def _validate(self) -> SwitchStep:
        return SwitchStep(
            "Validate with both",
            "A write now has to pass both engines. Kyverno alone mutates, and runs what we cannot.",
            [self._ask(SwitchStage.VALIDATE), self._wait(SwitchStage.VALIDATE), _SETTLE],
            [self._ask(SwitchStage.STANDBY), self._wait(SwitchStage.STANDBY)],
        )

    def _enforce(self) -> SwitchStep:
        commands = [self._ask(SwitchStage.ENFORCE), self._wait(SwitchStage.ENFORCE), _SETTLE]
        way_back = [self._ask(SwitchStage.VALIDATE), self._wait(SwitchStage.VALIDATE), _SETTLE]
        if hooks_of(self._kyverno.configurations, RESOURCE_MUTATING):
            own = [each for each in list_at(self._kyverno.json_setting("matchConditions")) if each != YIELDING]
            commands.insert(0, self._configure("matchConditions", [*own, YIELDING]))
            way_back.append(self._configure("matchConditions", own or None))
        return SwitchStep(
            "Take over the mutations",
            "We mark each object that must not be mutated again, and Kyverno passes over those. If a GitOps tool "
            "keeps Kyverno's ConfigMap, pause it first. Go on to the end without delay, since Kyverno generates "
            "nothing for what it passes over.",
            commands,
            way_back,
        )

    def _retire(self) -> SwitchStep:
        kyverno = self._kyverno
        before = dict(kyverno.webhook_setting())
        selector = map_at(before, "objectSelector")
        terms = [each for each in list_at(selector, "matchExpressions") if each not in RETIRING]
        before.pop("objectSelector", None)
        if terms or selector.get("matchLabels"):
            before["objectSelector"] = {**selector, "matchExpressions": terms}
        after = before | {"objectSelector": {**selector, "matchExpressions": [*terms, *RETIRING]}}
        written = kyverno.json_setting("webhooks")
        in_list = type(written) is list if written is not None else kyverno.version < (1, 13)
        return SwitchStep(
            "Stop the calls to Kyverno",
            "Its webhooks get a selector that matches nothing, so that no write fails while its Pods end.",
            [self._configure("webhooks", [after] if in_list else after), self._wait(SwitchStage.ALONE), _SETTLE],
            [self._configure("webhooks", [before] if in_list else before), self._wait(SwitchStage.ENFORCE)],
        )

    def _remove(self) -> SwitchStep:
        shell, kyverno = self._shell, self._kyverno
        commands: list[str] = []
        way_back = []
        if release := kyverno.release:
            commands += (
                shell.migrate("--keep-crds"),
                shell.helm("uninstall", release.name, "-n", release.namespace, "--keep-history", "--wait"),
            )
            way_back.append(shell.helm("rollback", release.name, "REVISION", "-n", release.namespace))
            explanation = "helm history gives the REVISION for the way back: the one that is marked as uninstalled."
        else:
            for name, count in kyverno.replicas.items():
                scale = ("-n", kyverno.namespace, "scale", f"deployment/{name}")
                commands += (
                    shell.kubectl(*scale, "--replicas=0"),
                    shell.kubectl(*scale[:2], "rollout", "status", scale[-1]),
                )
                way_back.append(shell.kubectl(*scale, f"--replicas={count}"))
            explanation = (
                "No Helm release holds it. Take it out of any GitOps tool, and delete its other objects when you "
            )
            explanation += "are sure, but never its CRDs."
        leftovers = [f"{each['kind'].lower()}/{each['metadata']['name']}" for each in kyverno.configurations]
        if leftovers:
            commands.append(shell.kubectl("delete", "--ignore-not-found", *leftovers))
        return SwitchStep("Remove Kyverno", explanation, commands, way_back)

    def _tidy(self) -> SwitchStep:
        with_kyverno = {key: self._plan.values["exclude"][key] for key in self._plan.while_kyverno_stays}
        without = {
            key: [each for each in entries if each not in self._plan.while_kyverno_stays[key]]
            for key, entries in with_kyverno.items()
        }

        def upgrade(lists: dict[str, list[str]]) -> list[str]:
            settings = (f"--set-json=exclude.{key}={_text(entries)}" for key, entries in lists.items())
            return [self._shell.helm("upgrade", *_RELEASE, "--reset-then-reuse-values", *settings), self._rolled_out()]

        explanation = "The policies then cover its namespace and the names of its roles too."
        return SwitchStep(
            "End the exclusions for Kyverno's own objects", explanation, upgrade(without), upgrade(with_kyverno)
        )

    def _rolled_out(self) -> str:
        return self._shell.kubectl("-n", DEFAULT_NAME, "rollout", "status", f"deployment/{DEFAULT_NAME}")

    def _ask(self, stage: SwitchStage) -> str:
        return self._patch(DEFAULT_NAME, f"{DEFAULT_NAME}-switch", {STAGE_KEY: stage.value})

    def _configure(self, key: str, value: Json) -> str:
        name = text_at(self._kyverno.config_map, "metadata", "name") or "kyverno"
        return self._patch(self._kyverno.namespace, name, {key: None if value is None else _text(value)})

    def _patch(self, namespace: str, name: str, data: Json) -> str:
        return self._shell.kubectl("-n", namespace, "patch", "configmap", name, "-p", _text({"data": data}))

    def _wait(self, stage: SwitchStage) -> str:
        condition = f"--for=jsonpath={{.metadata.annotations.{STAGE_ANNOTATION}}}={stage}"
        return self._shell.kubectl("wait", f"mutatingwebhookconfiguration/{DEFAULT_NAME}", condition, "--timeout=3m")


def _text(value: Json) -> str:
    return orjson.dumps(value).decode()
