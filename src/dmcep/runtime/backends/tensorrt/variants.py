"""Decides which of a bundle's TensorRT variants a start runs."""

from collections.abc import Mapping
from dataclasses import replace

from dmcep.core.errors import DmcepError, WrongOutputError
from dmcep.core.log import log
from dmcep.runtime.backends.base import Backend, Opener, Options
from dmcep.runtime.backends.tensorrt.cache import Choice, platform_key, read_choice, write_choice
from dmcep.runtime.bundle import Bundle


def open_chosen(bundle: Bundle, variant: str | None, options: Options, opener: Opener) -> Backend:
    """`variant`, or else the remembered one, or else the first that builds and passes."""
    choice = read_choice(bundle)
    options = replace(options, settings=choice.settings)
    if variant is not None:
        return opener(variant, options)
    platform, failures = platform_key(choice.settings), {}
    for name in sorted(bundle.manifest.variants, key=lambda each: each != choice.variant):
        # A damaged bundle is no variant's failure.
        bundle.graph(key := bundle.manifest.variants[name])
        bundle.camera_graph(key)
        try:
            backend = opener(name, options)
        except DmcepError as error:
            if choice.by == "user":
                remedy = f"`dmcep build --variant` pinned {name}. To unpin it, build without that."
                raise type(error)(f"{error} {remedy}") from error
            failures[str(name)] = error
            continue
        for failed, failure in failures.items():
            log.warning("Running the variant %s, because %s failed: %s", name, failed, failure)
        # One that has passed here before may only be short of memory now, and stays the choice.
        if platform != choice.platform:
            kept = choice if name == choice.variant else Choice(name, choice.settings)
            write_choice(bundle, replace(kept, platform=platform))
        return backend
    raise no_variant_works(bundle, failures)


def no_variant_works(bundle: Bundle, failures: Mapping[str, DmcepError]) -> DmcepError:
    names_by_cause: dict[str, list[str]] = {}
    for name, error in failures.items():
        names_by_cause.setdefault(str(error), []).append(name)
    causes = " ".join(f"{', '.join(names)}: {cause}" for cause, names in names_by_cause.items())
    wrong = any(isinstance(error, WrongOutputError) for error in failures.values())
    return (WrongOutputError if wrong else DmcepError)(
        f"No engine of {bundle.folder} works on this machine. {causes}"
    )
