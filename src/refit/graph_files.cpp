#include "refit/graph_files.hpp"

#include <protozero/varint.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/onnx/read.hpp"
#include "formats/write_files.hpp"
#include "io/own_store.hpp"
#include "io/sources.hpp"
#include "load/open.hpp"
#include "os/paths.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// What takes the place of a range of a file: a tensor, or else text.
struct Splice {
  std::uint64_t size;
  std::string text = {};
  TensorPtr tensor = {};
  std::string name = {};
};
using Splices = std::map<std::uint64_t, Splice>;  // By offset.

std::pair<std::string, std::string> folder_and_file(const std::string& name) {
  const std::size_t start = name.rfind('/') + 1;
  return {name.substr(0, start), name.substr(start)};
}

std::string varint_of(std::uint64_t number) {
  std::string bytes(protozero::max_varint_length, 0);
  bytes.resize(protozero::add_varint_to_buffer(bytes.data(), number));
  return bytes;
}

// Adds the new length of each field of `message` that has a name of `renamed` inside. Returns by
// how much the message grows.
std::int64_t splice_names(onnx::ProtoFile& file, onnx::ByteRange message, const Splices& renamed,
                          Splices& splices) {
  std::int64_t growth = 0;
  file.for_each_field(message, [&](const onnx::ProtoField& field) {
    const auto [offset, size] = field.content;
    const auto inside = renamed.lower_bound(offset);
    if (inside == renamed.end() || inside->first >= offset + size) return;
    const std::int64_t own = inside->first == offset
                                 ? std::ssize(splices.insert(*inside).first->second.text) -
                                       static_cast<std::int64_t>(size)
                                 : splice_names(file, field.content, renamed, splices);
    const std::string before = varint_of(size);
    const std::string after = varint_of(size + own);
    if (read_string(*file.source(), offset - before.size(), before.size()) != before)
      fail(ErrorKind::unsupported, "its lengths are padded; save it again with the onnx package");
    splices[offset - before.size()] = {before.size(), after};
    growth += own + std::ssize(after) - std::ssize(before);
  });
  return growth;
}

FileLayout spliced(const SourcePtr& source, const Splices& splices) {
  FileLayout layout{.checksums = false};
  std::map<std::uint64_t, std::string> texts;
  std::uint64_t at = 0;
  const auto add = [&](const std::string& name, const TensorPtr& tensor) {
    layout.slots.push_back({name, tensor, layout.size});
    layout.size += tensor->nbytes();
  };
  const auto copy_until = [&](std::uint64_t end) {
    if (end < at) fail(ErrorKind::unsupported, "the graph's tensors overlap in their file");
    const auto gap = std::make_shared<SourceStorage>(source, at, end - at);
    if (end > at)
      add("the graph",
          shared(dense_tensor(gap, DType::uint8, {static_cast<std::int64_t>(end - at)})));
  };
  for (const auto& [offset, splice] : splices) {
    copy_until(offset);
    if (splice.tensor) add(splice.name, splice.tensor);
    if (!splice.text.empty()) texts[layout.size] = splice.text;
    layout.size += splice.text.size();
    at = offset + splice.size;
  }
  copy_until(source->size());
  layout.write_frame = [texts](Sink& sink, auto) {
    for (const auto& [offset, text] : texts) sink.write_text(offset, text);
  };
  return layout;
}

std::map<const Source*, Splices> splices_for(const GraphFiles& graph, const Weights& values) {
  std::map<const Source*, Splices> splices;
  for (const auto& [name, old] : weights_of(graph.tensors)) {
    const auto found = values.find(name);
    if (found == values.end()) continue;
    const auto* const stored =
        old->is_one_run() ? dynamic_cast<const SourceStorage*>(old->pieces[0].storage.get())
                          : nullptr;
    if (stored == nullptr) {
      fail(ErrorKind::unsupported,
           "{} is not stored as raw bytes; store it so with onnx.numpy_helper.from_array",
           printable(name));
    }
    if (found->second->dtype != old->dtype || found->second->shape != old->shape)
      fail(ErrorKind::mismatch, "the new weights do not give {} its type", printable(name));
    splices[stored->source()][stored->start()] = {old->nbytes(), {}, found->second, name};
  }
  return splices;
}

class GraphSave {
 public:
  GraphSave(const StorePath& out, const RefitOptions& options, RefitReport& report)
      : out_(out), located_(locate_in_store(out)), options_(options), report_(report) {
    if (!located_.output)
      fail(ErrorKind::unsupported, "it is a URL, and of those only s3:// can be saved to");
    std::tie(folder_, file_) = folder_and_file(located_.name);
    if (file_.empty() || out.store->kind_of(out.name) == Store::Kind::folder)
      fail(ErrorKind::invalid_argument, "it is a folder; name the new model's file");
  }

  void run(const GraphFiles& graph, const Weights& values) {
    if (graph.external.has_checksums)
      fail(ErrorKind::unsupported, "its external data has checksums; save it again without them");
    std::map<const Source*, Splices> splices = splices_for(graph, values);
    const std::vector<std::string> replaced = own_data_files();
    std::map<std::string, std::string> names;
    try {
      for (const auto& [name, source] : graph.external.files) {
        const std::string fresh = fresh_name();
        put(fresh, spliced(source, splices[source.get()]), false);
        names[name] = fresh;
      }
      Splices renamed;
      for (const auto& [name, place] : graph.external.mentions) {
        if (names.contains(name)) renamed[place.offset] = {place.size, names[name]};
      }
      onnx::ProtoFile file(graph.model, options_.limits);
      splice_names(file, {0, graph.model->size()}, renamed, splices[graph.model.get()]);
      put(file_, spliced(graph.model, splices[graph.model.get()]), options_.overwrite);
    } catch (...) {
      // A commit may have landed although it failed.
      const std::vector<std::string> used = own_data_files();
      for (const auto& [name, fresh] : names) {
        if (std::ranges::count(used, fresh) == 0) remove(fresh);
      }
      throw;
    }
    for (const std::string& name : replaced) remove(name);
  }

 private:
  [[nodiscard]] std::string data_name(std::size_t number) const {
    return number == 0 ? file_ + ".data" : fmt::format("{}.{}.data", file_, number);
  }

  std::string fresh_name() {
    const Folder folder(located_.view, folder_);
    while (folder.has(data_name(next_))) ++next_;
    return data_name(next_++);
  }

  // Those that the model at `out_` uses, and that are named after it.
  [[nodiscard]] std::vector<std::string> own_data_files() const {
    std::vector<std::string> names;
    try {
      const GraphFiles old = open_graph(out_, options_.limits);
      for (const auto& [name, source] : old.external.files) {
        if (name.starts_with(file_ + '.') && name.ends_with(".data")) names.push_back(name);
      }
    } catch (const Error&) {
      return {};  // There is no such model, so nothing is its own.
    }
    return names;
  }

  void put(const std::string& name, const FileLayout& layout, bool replaces) {
    const Shard shard{{}, layout};
    const auto destination = located_.output->destination(
        folder_, checkpoint_names(name), {.overwrite = replaces, .durable = options_.durable});
    const WrittenFiles written = write_files(*destination, name, {&shard, 1}, {}, {});
    report_.notes.insert(report_.notes.end(), written.notes.begin(), written.notes.end());
    report_.files.push_back(path_from(located_.output->location(folder_ + name)));
  }

  void remove(const std::string& name) {
    try {
      if (out_.name.empty()) fail(ErrorKind::unsupported, "the store has only the model");
      out_.store->remove(folder_and_file(out_.name).first + name);
    } catch (const Error& error) {
      report_.notes.push_back(
          fmt::format("{} could not be removed: {}", printable(name), error.what()));
    }
  }

  const StorePath& out_;
  Located located_;
  const RefitOptions& options_;
  RefitReport& report_;
  std::string folder_;
  std::string file_;
  std::size_t next_ = 0;
};

}  // namespace

StorePath in_its_folder(const std::string& path, StoreMaker store_of) {
  const auto [folder, file] = folder_and_file(path);
  return {store_of(folder.empty() ? "." : folder), file};
}

GraphFiles open_graph(const StorePath& place, const Limits& limits) {
  GraphFiles graph;
  graph.tensors =
      open_with(printable(place.location()), {.limits = limits}, [&](OpenContext& context) {
        const Located located = locate_in_store(place, limits);
        const auto [path, name] = folder_and_file(located.name);
        const Folder folder(located.view, path);
        graph.model = context.open_file(folder, name);
        const std::string head =
            read_string(*graph.model, 0, std::min(kHeadBytes, graph.model->size()));
        if (!is_onnx(head)) fail(ErrorKind::unsupported, "it is no ONNX model");
        context.tree.format = "onnx";
        return read_onnx_with({graph.model, head, nullptr, {&folder, name}}, context,
                              graph.external);
      });
  return graph;
}

void save_graph(const GraphFiles& graph, const Weights& values, const StorePath& out,
                const RefitOptions& options, RefitReport& report) {
  try {
    GraphSave(out, options, report).run(graph, values);
  } catch (const Error& error) {
    rethrow_in("cannot save " + printable(out.location()), error);
  }
}

}  // namespace statedict::detail
