#include "channel/patch_plan.hpp"

#include <map>

namespace statedict::detail {
namespace {

// Whether the field's values, narrowed again, are the published ones.
bool holds_exactly(DType field, DType published) {
  return field == published ||
         (is_floating(field) && is_floating(published) && element_size(field) >= 4 &&
          !may_overflow(published, field) && element_size(field) > element_size(published));
}

// Nullopt unless the piece is a run of a delta's tensor, in any order of its axes.
std::optional<Replica::Run> run_of(const Assignment& assignment, const Piece& piece) {
  const LazyTensor& tensor = *assignment.tensor();
  const Buffer& field = assignment.buffer();
  const DerivedStorage* const derived = piece.storage->as_derived();
  const Extents extents = tensor.extents_of(piece);
  if (derived == nullptr || !derived->derivation().delta || derived->dtype() != piece.dtype ||
      !piece.encoding.plain() || !is_dense(extents, piece.strides) ||
      !holds_exactly(tensor.dtype, piece.dtype) || !holds_exactly(field.dtype, piece.dtype)) {
    return std::nullopt;
  }
  const Dims strides = validated_strides(field.shape, field.strides);
  std::int64_t skipped = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    skipped += piece.start(axis) * strides[axis];
  Buffer place{static_cast<std::byte*>(field.data) + skipped * element_size(field.dtype),
               field.dtype,
               {},
               {},
               field.device};
  for (const std::int64_t axis : memory_order(piece.strides)) {
    if (strides[axis] == 0 && extents[axis] > 1) return std::nullopt;
    place.shape.push_back(extents[axis]);
    place.strides.push_back(strides[axis]);
  }
  return Replica::Run{static_cast<std::int64_t>(piece.offset / element_size(piece.dtype)), place};
}

bool may_be_patched(const Assignment& assignment) {
  return assignment.tensor() && !assignment.tensor()->failure && assignment.twin() == nullptr &&
         assignment.target == Target::in_place && !assignment.is_aside &&
         assignment.buffer().data != nullptr &&
         assignment.buffer().shape == assignment.tensor()->shape;
}

struct FieldRun {
  Replica::Run run;
  std::size_t assignment;
};

// Joins one storage's runs into replicas. Those that do not add up to a whole tensor are left over.
void add_replicas(const DerivedStorage& storage, std::vector<FieldRun> runs, const Match& match,
                  PatchPlan& plan) {
  const auto elements = static_cast<std::int64_t>(storage.size() / element_size(storage.dtype()));
  std::multimap<std::int64_t, FieldRun*> by_first;
  for (FieldRun& one : runs) by_first.emplace(one.run.first, &one);
  while (by_first.contains(0)) {
    Replica replica{{}, storage.derivation().delta, Chunking({storage.dtype(), {elements}})};
    std::vector<std::size_t> fields;
    std::int64_t end = 0;
    for (auto next = by_first.find(0); next != by_first.end(); next = by_first.find(end)) {
      end += numel(next->second->run.place.shape);
      fields.push_back(next->second->assignment);
      replica.runs.push_back(std::move(next->second->run));
      by_first.erase(next);
    }
    if (end != elements) continue;
    for (const std::size_t field : fields) plan.parts[field].push_back(plan.replicas.size());
    replica.name = match.assignments[fields[0]].name();
    plan.replicas.push_back(std::move(replica));
  }
}

}  // namespace

PatchPlan plan_patches(const Match& match) {
  const std::size_t count = match.assignments.size();
  PatchPlan plan{{}, std::vector<std::vector<std::size_t>>(count)};
  if (!match.overlaps.empty()) return plan;
  std::vector<std::pair<const DerivedStorage*, std::vector<FieldRun>>> storages;
  std::unordered_map<const Storage*, std::size_t> positions;
  for (std::size_t i = 0; i < count; ++i) {
    const Assignment& assignment = match.assignments[i];
    if (!may_be_patched(assignment)) continue;
    for (const Piece& piece : assignment.tensor()->pieces) {
      std::optional<Replica::Run> run = run_of(assignment, piece);
      if (!run) continue;
      const auto [position, is_new] = positions.emplace(piece.storage.get(), storages.size());
      if (is_new) storages.push_back({piece.storage->as_derived(), {}});
      storages[position->second].second.push_back({*std::move(run), i});
    }
  }
  for (auto& [storage, runs] : storages) add_replicas(*storage, std::move(runs), match, plan);
  for (std::size_t i = 0; i < count; ++i) {
    const Assignment& assignment = match.assignments[i];
    if (assignment.twin() != nullptr &&
        are_tied(*assignment.tensor(), *assignment.twin()->tensor()))
      plan.parts[i] = plan.parts[assignment.twin() - match.assignments.data()];
  }
  return plan;
}

}  // namespace statedict::detail
