"""The images in IBM's Container Registry, for which IBM has no maintained Python client."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import quote


def authenticator() -> Any:
    from ibm_cloud_sdk_core.authenticators import IAMAuthenticator

    return IAMAuthenticator(os.environ["IBMCLOUD_API_KEY"], url=os.environ.get("IBMCLOUD_IAM_API_ENDPOINT"))


def endpoint(host: str) -> str:
    return os.environ.get("IBMCLOUD_CR_API_ENDPOINT") or f"https://{host}"


class Registry:
    """The repository of an image such as us.icr.io/namespace/worker:tag. It raises the SDK's errors."""

    def __init__(self, reference: str) -> None:
        from ibm_cloud_sdk_core import BaseService

        self._repository = reference.partition(":")[0]
        self._service = BaseService(service_url=endpoint(reference.partition("/")[0]), authenticator=authenticator())

    def _ask(self, method: str, path: str, **parameters: str) -> Any:
        import jwt

        token = self._service.get_authenticator().token_manager.get_token()
        account = jwt.decode(token, options={"verify_signature": False})["account"]["bss"]
        request = self._service.prepare_request(method, path, headers={"Account": account}, params=parameters)
        return self._service.send(request).get_result()

    def _images(self) -> list[dict[str, Any]]:
        return self._ask("GET", "/api/v1/images", namespace=self._repository.split("/")[1])

    def holds(self, reference: str) -> bool:
        return any(reference in (image.get("RepoTags") or []) for image in self._images())

    def keep_only(self, references: list[str]) -> None:
        for image in self._images():
            digest = image["RepoDigests"][0]
            if digest.startswith(f"{self._repository}@") and set(references).isdisjoint(image.get("RepoTags") or []):
                self._ask("DELETE", f"/api/v1/images/{quote(digest, safe='')}")
