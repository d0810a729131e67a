"""The names that kopf operators use in annotations."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Literal, NewType, TypeAlias, TypedDict

HandlerId = NewType("HandlerId", str)
FieldPath: TypeAlias = tuple[str, ...]
FieldSpec: TypeAlias = str | FieldPath | list[str] | None
Labels: TypeAlias = Mapping[str, str]
Annotations: TypeAlias = Mapping[str, str]
RawEventType: TypeAlias = Literal["ADDED", "MODIFIED", "DELETED"] | None
Operation: TypeAlias = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
Headers: TypeAlias = dict[str, str]
SSLPeer: TypeAlias = dict[str, Any]


class BodyEssence(TypedDict, total=False):
    metadata: dict[str, Any]
    spec: dict[str, Any]
    status: dict[str, Any]


class RawBody(BodyEssence, total=False):
    apiVersion: str
    kind: str


class RawEvent(TypedDict):
    type: RawEventType
    object: RawBody


class _Reference(TypedDict, total=False):
    apiVersion: str
    kind: str
    name: str
    uid: str


class ObjectReference(_Reference, total=False):
    namespace: str | None


class OwnerReference(_Reference, total=False):
    controller: bool
    blockOwnerDeletion: bool


class ProgressRecord(TypedDict, total=False):
    purpose: str | None
    started: str | None
    stopped: str | None
    delayed: str | None
    retries: int | None
    success: bool | None
    failure: bool | None
    message: str | None
    subrefs: list[str] | None


class UserInfo(TypedDict, total=False):
    username: str
    uid: str
    groups: list[str]


class WebhookClientConfigService(TypedDict, total=False):
    namespace: str | None
    name: str | None
    path: str | None
    port: int | None


class WebhookClientConfig(TypedDict, total=False):
    caBundle: str | None
    url: str | None
    service: WebhookClientConfigService | None


PatchFn: TypeAlias = Callable[[RawBody], object]
WebhookFn: TypeAlias = Callable[..., Awaitable[dict[str, Any]]]
WebhookServerProtocol: TypeAlias = Callable[[WebhookFn], AsyncIterator[WebhookClientConfig]]
