"""Sends unlabelled jobs to the webhook, in just those namespaces where it would queue them."""

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.core import Webhook, WebhookConfiguration
from dispatcher.api.queues import LocalQueue
from dispatcher.api.selector import LabelSelector, Requirement
from dispatcher.control.context import Context


class ScopeController:
    """Derives the webhook for unlabelled jobs from the one that `hubq install` has made."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = context.controllers.add("webhook", self._reconcile)
        self._configurations = context.cluster.cache(WebhookConfiguration)
        local_queues = context.cluster.cache(LocalQueue)
        self._by_name = local_queues.index(lambda local: [local.name])
        local_queues.listen(self._on_local_queue)
        self._configurations.on_change(lambda changed: self._queue.enqueue(changed.name))

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        # A LocalQueue named `default` came or went.
        if [each.name for each in (old, new) if each] == [names.DEFAULT]:
            self._queue.enqueue(self._configurations.scope.name)

    async def _reconcile(self, name: str) -> None:
        configuration = self._configurations.named(name)
        if configuration is None:
            return
        present = {webhook.name: webhook for webhook in configuration.webhooks}
        wanted = dict(present)
        wanted.pop(names.UNLABELLED_WEBHOOK, None)
        labelled, namespaces = present.get(names.LABELLED_WEBHOOK), self._namespaces()
        if labelled and namespaces:
            wanted[names.UNLABELLED_WEBHOOK] = _for_unlabelled(labelled, namespaces)
        if wanted != present:
            changed = configuration.but(webhooks=tuple(wanted.values()))
            await self._context.cluster.perform(Update(changed))

    def _namespaces(self) -> LabelSelector | None:
        config = self._context.config
        managed = config.managed_namespaces
        if config.manage_jobs_without_queue_name:
            return managed
        with_default = tuple(sorted(local.namespace for local in self._by_name[names.DEFAULT]))
        among = Requirement("kubernetes.io/metadata.name", "In", with_default)
        narrowed = managed.but(match_expressions=(*managed.match_expressions, among))
        return narrowed if with_default else None


def _for_unlabelled(labelled: Webhook, namespaces: LabelSelector) -> Webhook:
    objects = tuple(
        each.but(operator="DoesNotExist") if each.key == names.QUEUE else each
        for each in labelled.object_selector.match_expressions
    )
    return labelled.but(
        name=names.UNLABELLED_WEBHOOK,
        namespace_selector=namespaces,
        object_selector=LabelSelector(match_expressions=objects),
    )
