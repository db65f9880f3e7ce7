"""Amazon Bedrock and Amazon Transcribe, through boto3."""

import asyncio
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import boto3
import msgspec
from botocore import exceptions
from botocore.config import Config

from rc_analytics.errors import InputError, first_line
from rc_analytics.runner.providers.audio import content_of
from rc_analytics.runner.providers.calls import (
    CallError,
    CaseError,
    FatalError,
    Reply,
    Request,
    RetryableError,
    Usage,
)
from rc_analytics.runner.providers.failures import decoded, failure, unreachable
from rc_analytics.runner.providers.provider import Provider, in_thread
from rc_analytics.runner.providers.settings import Settings

POLL_SECONDS = 1.0

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SIGN_IN = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and AWS_REGION"
# AWS sends these with status 400. Each stands for the status that others would send.
_STATUS_OF = {
    "ThrottlingException": 429,
    "LimitExceededException": 429,
    "AccessDeniedException": 401,
    "ExpiredToken": 401,
    "ExpiredTokenException": 401,
    "InvalidSignatureException": 401,
    "UnrecognizedClientException": 401,
    "ServiceQuotaExceededException": 402,
}
_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}


class _Aws(Provider):
    def __init__(self, settings: Settings, *services: str, needs_keys: bool = True) -> None:
        super().__init__(settings)
        first = settings.credentials.first
        config = Config(
            retries={"total_max_attempts": 1},
            read_timeout=settings.timeout + 1,  # the call's own deadline comes first
            max_pool_connections=settings.concurrency,
        )
        try:
            session = boto3.Session(
                **{name.lower(): first(name) for name in _KEYS},
                region_name=first("AWS_REGION", "AWS_DEFAULT_REGION"),
                profile_name=first("AWS_PROFILE"),
            )
            if needs_keys:
                self._protect(session.get_credentials())
            self.clients = [session.client(name, config=config) for name in services]
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            problem = f"AWS cannot be used ({settings.credentials.redact(first_line(error))})"
            raise InputError(settings.place, problem, _SIGN_IN, "missing_credential") from None
        self.address = self.clients[-1].meta.endpoint_url

    def _protect(self, found: Any) -> None:
        if found is None:
            raise exceptions.NoCredentialsError
        keys = found.get_frozen_credentials()
        for secret in filter(None, (keys.access_key, keys.secret_key, keys.token)):
            self.settings.credentials.protect(secret)

    async def close(self) -> None:
        for client in self.clients:
            client.close()


async def _ask(operation: Callable[..., Any], **arguments: Any) -> Any:
    try:
        return await in_thread(lambda: operation(**arguments))
    except exceptions.ClientError as error:
        fault, http = error.response["Error"], error.response["ResponseMetadata"]
        status = _STATUS_OF.get(fault.get("Code"), http["HTTPStatusCode"])
        words = f"{fault.get('Code')}: {fault.get('Message')}"
        raise failure(status, words, http["HTTPHeaders"], "your AWS credentials") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise unreachable(error) from None
    except exceptions.ParamValidationError as error:
        raise FatalError("bad_request", " ".join(str(error).split()), "mend params") from None
    except exceptions.BotoCoreError as error:
        raise FatalError("auth", first_line(error), _SIGN_IN) from None


class Bedrock(_Aws):
    takes = ("text", "image")

    def __init__(self, settings: Settings) -> None:
        has_token = bool(os.environ.get("AWS_BEARER_TOKEN_BEDROCK"))  # boto3 reads it there
        super().__init__(settings, "bedrock-runtime", needs_keys=not has_token)
        params = dict(settings.params)
        if isinstance(params.get("stop"), str):
            params["stop"] = [params["stop"]]
        common = {theirs: params.pop(ours) for ours, theirs in _INFERENCE.items() if ours in params}
        self._body = {"modelId": settings.model, "inferenceConfig": common}
        if params:
            self._body["additionalModelRequestFields"] = params

    async def send(self, request: Request) -> Reply:
        image = {"image": {"format": "png", "source": {"bytes": request.image}}}
        content = [{"text": request.text}, *[image] * bool(request.image)]
        reply = await _ask(
            self.clients[0].converse,
            messages=[{"role": "user", "content": content}],
            **({"system": [{"text": request.system}]} if request.system else {}),
            **self._body,
        )
        if not (message := reply.get("output", {}).get("message")):
            raise CaseError("bad_reply", "the reply holds no message")
        usage, reason = reply.get("usage", {}), reply.get("stopReason")
        fresh = usage.get("inputTokens")
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        return Reply(
            "".join(block.get("text", "") for block in message.get("content", ())),
            Usage(
                input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
                output_tokens=usage.get("outputTokens"),
                cache_read_tokens=read,
                cache_write_tokens=written,
            ),
            truncated=reason in ("max_tokens", "model_context_window_exceeded"),
            refused=reason in ("guardrail_intervened", "content_filtered"),
        )


class _Transcript(msgspec.Struct):
    transcript: str


class _Results(msgspec.Struct):
    transcripts: list[_Transcript]


class _Output(msgspec.Struct):
    results: _Results


class Transcribe(_Aws):
    """Uploads the recording to the user's bucket, waits for a job, and removes what it made."""

    takes = ("audio",)

    def __init__(self, settings: Settings) -> None:
        self._bucket = settings.required("RCA_TRANSCRIBE_BUCKET")
        super().__init__(settings, "s3", "transcribe")
        self._s3, self._jobs = self.clients
        options = dict(settings.params)
        language = options.pop("language", "en-US")
        if not {"IdentifyLanguage", "IdentifyMultipleLanguages"} & options.keys():
            options.setdefault("LanguageCode", language)
        self._options = options

    async def send(self, request: Request) -> Reply:
        assert request.audio
        job = f"rca-{uuid.uuid4().hex}"
        recording, transcript = f"{job}{request.audio.path.suffix.lower()}", f"{job}.json"
        ours = {
            "TranscriptionJobName": job,
            "Media": {"MediaFileUri": f"s3://{self._bucket}/{recording}"},
            "OutputBucketName": self._bucket,
            "OutputKey": transcript,
        }
        content = await content_of(request.audio)
        await _ask(self._s3.put_object, Bucket=self._bucket, Key=recording, Body=content)
        try:
            await _ask(self._jobs.start_transcription_job, **self._options | ours)
            output = await self._output(job, transcript)
        finally:
            await self._remove(job, recording, transcript)
        text = " ".join(one.transcript for one in decoded(output, _Output).results.transcripts)
        return Reply(text, Usage(audio_seconds=request.audio.seconds))

    async def _output(self, job: str, key: str) -> bytes:
        while True:
            with suppress(RetryableError):  # the job is paid for: look again, and start no other
                found = await _ask(self._jobs.get_transcription_job, TranscriptionJobName=job)
                state = found["TranscriptionJob"]
                if state["TranscriptionJobStatus"] == "FAILED":
                    raise CaseError("bad_request", state.get("FailureReason", "the job failed"))
                if state["TranscriptionJobStatus"] == "COMPLETED":
                    return bytes(await _ask(self._download, key=key))
            await asyncio.sleep(POLL_SECONDS)

    def _download(self, key: str) -> Any:
        return self._s3.get_object(Bucket=self._bucket, Key=key)["Body"].read()

    async def _remove(self, job: str, *keys: str) -> None:
        for key in keys:
            with suppress(CallError):
                await _ask(self._s3.delete_object, Bucket=self._bucket, Key=key)
        with suppress(CallError):
            await _ask(self._jobs.delete_transcription_job, TranscriptionJobName=job)

    def patience(self, request: Request) -> float:
        """A job waits in a queue, and takes longer for a longer recording."""
        return 5 * self.settings.timeout + ((request.audio and request.audio.seconds) or 0)

    def timed_out(self, seconds: float) -> CallError:
        return CaseError("timeout", f"the job did not finish within {seconds:g} seconds")
