"""Puts a whole model's graph together, in the order of `SpeakerModel`'s stages."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import ndonnx as xp
import numpy as np
import onnx
import spox

from speaker_trainers.audio import speech
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.config.extraction import ONNX_EMBEDDING, PRECOMPUTED
from speaker_trainers.config.references import is_function
from speaker_trainers.errors import NotExportable
from speaker_trainers.export.encoders import encoder_features
from speaker_trainers.export.graph import Symbolic, store_weights_as_initializers
from speaker_trainers.export.members import member_outputs
from speaker_trainers.export.signals import Clip, SymbolicSignal, at_least, preprocessed, seconds_within
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.extraction import EXTRACTORS
from speaker_trainers.inference.calibration import uncertainty
from speaker_trainers.inference.ensemble import LEAST_PEAK_OF_SYNTHETIC_VOICE, Ensemble, blend
from speaker_trainers.inference.exported import INPUT, RATE, SPEECH_SECONDS, UNCALIBRATED, file_metadata
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.inference.trained import TrainedModel


def export_model(profiler: Profiler, card: str, *, int8: bool = False) -> onnx.ModelProto:
    """`card` is the model card's JSON. Raises NotExportable, naming the part, if there is one that cannot be."""
    members, ensemble = profiler.model.members, profiler.ensemble
    local = {named: own for member in members for named, own in member.local_extractions().items()}
    _refuse_what_has_no_graph(list(local))
    waveform = xp.argument(shape=(1, "samples"), dtype=xp.float32)
    clip = Clip.of(waveform[0, :], onnx.load_from_string(speech.detector_file()))
    (example,) = profiler.features([Audio(np.sin(np.arange(RATE, dtype=np.float32)), RATE)])
    features = _frozen_features(clip, local, int8=int8)
    with profiler.user_files.in_use():
        trained = [_member_outputs(member, features, example, int8=int8) for member in members]
    seconds = xp.reshape(clip.or_whole(clip.speech_seconds), (1,))
    outputs = profiler.finish(blend(trained, ensemble.shares), [features], seconds)

    named = _answers(ensemble, outputs, _speech_seconds(ensemble, clip))
    model = spox.build({INPUT: waveform.unwrap_spox()}, {name: each.unwrap_spox() for name, each in named.items()})
    store_weights_as_initializers(model.graph)
    model.producer_name = "speaker-platform"
    onnx.helper.set_model_props(model, file_metadata(ensemble, card, int8=int8))
    return model


def _refuse_what_has_no_graph(extractions: Sequence[Extraction]) -> None:
    for each in extractions:
        if is_function(each.kind):
            raise NotExportable(f"the feature {each.kind} is Python code of your own, which ONNX cannot hold")
        if each.kind == PRECOMPUTED:
            raise NotExportable("it predicts from precomputed embeddings, and an exported model reads a waveform")
        if each.kind == ONNX_EMBEDDING:
            raise NotExportable(f"its encoder {each.encoder} is an ONNX file of your own, which is not merged")


def _frozen_features(clip: Clip, local: dict[Extraction, Extraction], *, int8: bool) -> dict[Extraction, Symbolic]:
    """By the extractions that the configs name. `local` has the same with the folders that hold their encoders."""

    @cache
    def signal(config: AudioConfig) -> SymbolicSignal:
        return SymbolicSignal(preprocessed(clip, config), config.sample_rate)

    features: dict[Extraction, Symbolic] = {}
    by_encoder: dict[str, list[Extraction]] = defaultdict(list)
    for each in local:
        if each.uses_encoder:
            by_encoder[each.encoder].append(each)
        else:
            features[each] = EXTRACTORS[each.kind](cast(Any, signal(each.audio)), each)
    for extractions in by_encoder.values():
        # Each folder holds as many layers as its own members need.
        files = max((EncoderFiles(local[each].encoder) for each in extractions), key=lambda each: each.held_layers)
        waveforms = {each.audio: signal(each.audio).samples for each in extractions}
        features |= encoder_features(files, extractions, waveforms, int8=int8)
    # The networks learned from the cache's float16.
    return {each: xp.astype(xp.astype(values, xp.float16), xp.float32) for each, values in features.items()}


def _member_outputs(
    member: TrainedModel, features: dict[Extraction, Symbolic], example: dict[Extraction, np.ndarray], *, int8: bool
) -> dict[str, Symbolic]:
    extractions = member.description.config.extractions()
    widths = [example[each].shape[1] for each in extractions]
    return member_outputs(member.network_for(widths), [features[each] for each in extractions], widths, int8=int8)


def _speech_seconds(ensemble: Ensemble, clip: Clip) -> Symbolic:
    """The length of what `Ensemble.speech_in` gives."""
    if ensemble.needs_speech and not ensemble.synthetic:
        return clip.speech_seconds
    is_sound = speech.sounding_frames(at_least(clip.samples, speech.FRAME), RATE)
    of_sound = clip.or_whole(seconds_within(speech.stretches_of(is_sound, clip.seconds)))
    if not ensemble.needs_speech:
        return of_sound
    return xp.where(clip.peak >= LEAST_PEAK_OF_SYNTHETIC_VOICE, of_sound, clip.speech_seconds)


def _answers(ensemble: Ensemble, outputs: dict[str, Symbolic], speech_seconds: Symbolic) -> dict[str, Symbolic]:
    """The file's outputs by name. A sound without speech is nobody, so each task's are NaN for it."""
    seconds = xp.reshape(speech_seconds, (1,))
    answers: list[tuple[str, Symbolic, int]] = []
    for task, target in ensemble.targets.items():
        detail = uncertainty(target, ensemble.calibration[task], outputs[task], seconds)
        if target.classes:
            answers.append((task, detail, target.outputs))
        else:
            answers += [(task, outputs[task], 1), (f"{task}_interval", detail, 2)]
    answers = [(name, xp.where(seconds > 0, values, np.nan), width) for name, values, width in answers]
    answers.append((SPEECH_SECONDS, seconds, 1))
    for name, values in outputs.items():
        if name in ensemble.targets:
            answers.append((UNCALIBRATED + name, values, ensemble.targets[name].outputs))
        else:
            answers.append((name, values, 1))
    names = [INPUT, *(name for name, _, _ in answers)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise NotExportable(f"its task {repeated[0]} has a name that the file needs for something else")
    return {name: xp.reshape(xp.astype(values, xp.float32), (1, width)) for name, values, width in answers}
