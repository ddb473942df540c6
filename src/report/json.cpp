#include "report/json.h"

#include <nlohmann/json.hpp>

namespace halfwise {
namespace {

using Json = nlohmann::ordered_json;  // writes NaN and infinity as null

constexpr int kSchema = 1;

Json document(const char* command, bool passed) {
  return {{"schema", kSchema}, {"command", command}, {"passed", passed}};
}

std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json describe(const Coverage& coverage) {
  Json shapes = Json::object();
  for (const Coverage::Input& input : coverage.inputs) shapes[input.name] = input.shapes;
  return {{"samples", coverage.samples},
          {"shapes", shapes},
          {"device", coverage.device},
          {"device_name", coverage.device_name},
          {"tf32", coverage.numerics.tf32}};
}

Json describe(const OutputError& output) {
  Json json = {{"name", output.name},
               {"passed", output.passed()},
               {"atol", output.tolerance.atol},
               {"rtol", output.tolerance.rtol},
               {"error_over_limit", output.excess},
               {"max_error", output.largest},
               {"rms_error", output.rms()},
               {"mean_error", output.mean()},
               {"max_reference", output.largest_reference},
               {"elements", output.elements},
               {"failing", output.failures},
               {"nan", output.nans},
               {"infinite", output.infinities},
               {"reference_nan", output.reference_nans},
               {"histogram", {{"ends", OutputError::kBucketEnds}, {"counts", output.histogram}}},
               {"passing_atol", nullptr},
               {"worst", nullptr},
               {"shape_mismatch", nullptr}};
  if (const std::optional<double> atol = output.passing_atol()) json["passing_atol"] = *atol;
  if (const auto& worst = output.worst) {
    json["worst"] = {
        {"sample", worst->sample}, {"index", worst->index}, {"value", worst->value}, {"reference", worst->reference}};
  }
  if (const auto& mismatch = output.mismatch) {
    json["shape_mismatch"] = {
        {"sample", mismatch->sample}, {"shape", mismatch->shape}, {"reference", mismatch->reference}};
  }
  return json;
}

Json document(const char* command, const Verdict& verdict) {
  Json json = document(command, verdict.passed());
  json["error_over_limit"] = verdict.excess();
  json["half_macs"] = verdict.shares.of_multiply_adds();
  json["half_elements"] = verdict.shares.of_elements();
  json["checked"] = describe(verdict.coverage);
  for (const OutputError& output : verdict.outputs) json["outputs"].push_back(describe(output));
  return json;
}

}  // namespace

std::string to_json(const RunResult& result) {
  Json json = document("run", true);
  json["checked"] = describe(result.coverage);
  json["fallback_ops"] = Json::array();  // an operator that halfwise lacks is an error, so no other runtime has run
  for (const RunResult::Output& output : result.outputs) {
    json["outputs"].push_back({{"name", output.name},
                               {"dtype", name_of(output.dtype)},
                               {"shape", output.shape},
                               {"min", output.lowest},
                               {"max", output.highest},
                               {"not_finite", output.non_finite}});
  }
  return dump(json);
}

std::string to_json(const Comparison& comparison) {
  Json json = document("compare", comparison.verdict);
  json["subject"] = comparison.subject;
  return dump(json);
}

std::string to_json(const FixResult& result) {
  Json json = document("fix", result.verdict);
  json["written"] = result.verdict.passed() ? Json(result.path.string()) : Json(nullptr);
  json["plan"] = {{"precision", name_of(result.precision)},
                  {"nodes", result.nodes},
                  {"half_nodes", result.half_nodes},
                  {"unreached_nodes", result.unreached_nodes},
                  {"casts", result.casts},
                  {"trials", result.trials},
                  {"aim", result.aim},
                  {"estimated_speedup", result.estimated_speedup}};
  return dump(json);
}

}  // namespace halfwise
