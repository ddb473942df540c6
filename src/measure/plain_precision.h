// A model with everything in 16 bits that can be.
#pragma once

#include "measure/job.h"

namespace halfwise {

struct PlainTyping {
  Retyper retyper;
  Plan plan;
};

/// `wide` is the widened form of `model`. TF32 is a way to run the model as it is, and so has an empty plan.
/// Throws InputError if the choices do not fit the model.
PlainTyping plain_typing(const Model& model, const Model& wide, Precision precision, const PlainChoices& choices = {});
Model in_precision(const Model& model, const Model& wide, Precision precision, const PlainChoices& choices = {});

/// Likewise with the job's choices, and for 8 bits too, whose ranges are those of the job's samples.
Model in_precision(const Job& job, const Model& model, const Model& wide, Precision precision);

/// "plain FP16".
std::string plain(Precision precision, const PlainChoices& choices = {});

}  // namespace halfwise
