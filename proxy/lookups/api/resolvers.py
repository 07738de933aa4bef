"""The resolvers that read from the API server."""

from typing import Any

from proxy.kube.client import KubeClient
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.custom_schemas import CustomSchemas
from proxy.lookups.api.freshness import ApiReads
from proxy.lookups.api.kind_resolver import KindResolver
from proxy.lookups.api.namespaces import OUTSIDE_SIDECAR, Namespaces
from proxy.lookups.api.roles import Roles
from proxy.lookups.protocol import FixedReply, LookupResolver
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, CustomSchemaRead, NamespaceRead, ResourceOfKind, RolesRead
from proxy.model.memory_budget import Account


class ClusterResolvers:
    def __init__(self, settings: LookupSettings, client: KubeClient, sidecar_namespace: str, views: Account) -> None:
        reader = ReadOnlyClient(client)
        self.api = ApiReads(settings, reader, sidecar_namespace, views.budget)
        self.roles = Roles(self.api, views)
        self.by_type: dict[type, LookupResolver[Any]] = {
            ApiCall: self.api,
            NamespaceRead: Namespaces(self.api, sidecar_namespace),
            RolesRead: FixedReply(OUTSIDE_SIDECAR) if sidecar_namespace else self.roles,
            ResourceOfKind: KindResolver(reader),
            CustomSchemaRead: CustomSchemas(reader),
        }
