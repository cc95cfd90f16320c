#include "hf/tokenizer/sentencepiece.hpp"

#include <protozero/pbf_reader.hpp>

#include "base/fail.hpp"

namespace statedict::detail {
namespace {

// The numbers of the fields are those of sentencepiece_model.proto.
using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

bool is_field(const Message& message, std::uint32_t number, Wire wire) {
  return message.tag() == number && message.wire_type() == wire;
}

void read_piece(Message piece, Vocabulary& to) {
  to.tokens.emplace_back();
  to.scores.push_back(0);
  to.types.push_back(Vocabulary::Type::normal);
  while (piece.next()) {
    if (is_field(piece, 1, Wire::length_delimited)) {
      to.tokens.back() = piece.get_string();
    } else if (is_field(piece, 2, Wire::fixed32)) {
      to.scores.back() = piece.get_float();
    } else if (is_field(piece, 3, Wire::varint)) {
      to.types.back() = static_cast<Vocabulary::Type>(piece.get_enum());
    } else {
      piece.skip();
    }
  }
}

void read_normalizing(Message settings, Vocabulary& to) {
  while (settings.next()) {
    if (is_field(settings, 2, Wire::length_delimited)) {
      to.character_map = settings.get_string();
    } else if (is_field(settings, 3, Wire::varint)) {
      to.adds_space = settings.get_bool();
    } else if (is_field(settings, 4, Wire::varint)) {
      to.trims_spaces = settings.get_bool();
    } else {
      settings.skip();
    }
  }
}

}  // namespace

Vocabulary read_sentencepiece(std::string_view bytes) {
  Vocabulary read;
  read.kind = Vocabulary::Kind::unigram;
  read.adds_space = read.trims_spaces = true;
  try {
    for (Message file(bytes.data(), bytes.size()); file.next();) {
      if (is_field(file, 1, Wire::length_delimited)) {
        read_piece(file.get_message(), read);
      } else if (is_field(file, 2, Wire::length_delimited)) {
        for (Message trainer = file.get_message(); trainer.next(3, Wire::varint);) {
          if (trainer.get_enum() == 2) read.kind = Vocabulary::Kind::sentence_pairs;
        }
      } else if (is_field(file, 3, Wire::length_delimited)) {
        read_normalizing(file.get_message(), read);
      } else {
        file.skip();
      }
    }
  } catch (const protozero::exception&) {
    read.tokens.clear();
  }
  if (read.tokens.empty()) fail(ErrorKind::corrupt, "its tokenizer.model is not SentencePiece's");
  return read;
}

}  // namespace statedict::detail
