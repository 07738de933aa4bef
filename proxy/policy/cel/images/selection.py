"""The `images` of an ImageValidatingPolicy: which are found in an object, and which of them it selects."""

from contextlib import suppress
from functools import cached_property

from proxy.documents.fields import Field
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.policy.cel.expressions import Expression, Expressions, Rewrite
from proxy.policy.environment import Environment
from proxy.policy.images.extraction import IMAGE_GROUPS, container_images
from proxy.policy.images.references import locate, selects
from proxy.values.json import Json
from proxy.values.wildcard import matches


def _ref(scope: Scope) -> Json:
    return scope.run.entries[_ref][0]


class ImageSelection:
    def __init__(self, spec: Field, env: Environment) -> None:
        references = [each.only("glob", "expression") for each in spec["matchImageReferences"]]
        for each in references:
            if bool(each["glob"].text()) == bool(each["expression"].text()):
                raise each.error("it needs exactly one of glob and expression")
        of_ref = Expressions(env, {"ref": CelNode(Op.READ, str, _ref)})
        self.globs = tuple(each["glob"].text() for each in references if each["glob"].text())
        self._conditions = [of_ref.check(each["expression"], bool) for each in references if each["expression"].text()]
        self._spec = spec
        self._extractors: dict[str, Expression] = {}

    def compile_extractors(self, expressions: Expressions, rewrite: Rewrite) -> None:
        for each in self._spec["images"]:
            name = each.only("name", "expression")["name"].required().text()
            if name in self._extractors:
                raise each["name"].error(f'two lists of images are named "{name}"')
            self._extractors[name] = expressions.check(each["expression"], list, rewrite=rewrite)

    @cached_property
    def _tests(self) -> list[Reader]:
        return [each.reader(boolean=True) for each in self._conditions]

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        return {name: each.reader() for name, each in self._extractors.items()}

    def selects(self, scope: Scope, text: str) -> bool:
        if not (self.globs or self._conditions) or self._globs_select(text):
            return True
        scope.run.keep_entry(_ref, text, 0)
        return any(test(scope) for test in self._tests)

    def images(self, scope: Scope) -> Json:
        """Those that the policy selects, by the name of their list."""
        if self._find not in scope.run.entries:
            scope.run.keep_entry(self._find, *scope.traced(self._find))
        images, marks = scope.run.entries[self._find]
        scope.run.mark(marks)
        return images

    def _find(self, scope: Scope) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in IMAGE_GROUPS}
        for image in container_images(scope.object, scope):
            found[image.group].append(image.text)
        for name, read in self._readers.items():
            found[name] = read(scope)
            if type(found[name]) is not list or not all(type(text) is str for text in scope.each(found[name])):
                raise EvaluationError(f'the images "{name}" are not a list of strings')
        return {
            name: [text for text in scope.each(texts) if self.selects(scope, text)] for name, texts in found.items()
        }

    def _globs_select(self, text: str) -> bool:
        with suppress(ValueError):
            if selects(self.globs, locate(text)):
                return True
        return any(matches(glob, text) for glob in self.globs)
