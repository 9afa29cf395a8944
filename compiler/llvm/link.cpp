#include "compiler/llvm/link.h"

#include <elf.h>

#include <cstring>
#include <map>

#include "compiler/llvm/source.h"

namespace cj::llvm {
namespace {

template <class Record>
std::vector<Record> records(std::string_view object, size_t offset, size_t bytes) {
  if (offset > object.size() || bytes > object.size() - offset) fail(Fault::internal, "an object is cut short");
  std::vector<Record> all(bytes / sizeof(Record));
  if (!all.empty()) std::memcpy(all.data(), object.data() + offset, all.size() * sizeof(Record));
  return all;
}

template <class Record>
std::vector<Record> records(std::string_view object, const Elf64_Shdr& section) {
  return records<Record>(object, section.sh_offset, section.sh_size);
}

/// The word at `place` once it refers to `target`. Both count from a page's start.
std::uint32_t relocated(std::uint32_t word, unsigned kind, int64_t place, int64_t target) {
  const auto with_low_bits = [&](int scale) { return word | (target & 0xfff) >> scale << 10; };
  const int64_t pages = (target >> 12) - (place >> 12);
  switch (kind) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32: return target - place;
    case R_AARCH64_ADR_PREL_PG_HI21: return word | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return with_low_bits(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return with_low_bits(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return with_low_bits(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return with_low_bits(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return with_low_bits(4);
    default: fail(Fault::internal, "an object has a relocation of the unknown kind {}", kind);
  }
}

}  // namespace

MachineCode link(std::string_view object, const ir::Program& program) {
  const Elf64_Ehdr header = records<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr)).front();
  auto sections = records<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  MachineCode code;
  for (Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0) continue;
    section.sh_addr = round_up(std::ssize(code.bytes), cache_line_bytes);
    code.bytes.resize(section.sh_addr);
    code.bytes += object.substr(section.sh_offset, section.sh_size);
  }

  std::vector<int64_t> addresses;  // by symbol
  std::map<std::string, size_t> named;
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB) continue;
    for (const Elf64_Sym& symbol : records<Elf64_Sym>(object, table)) {
      const std::string_view rest = object.substr(sections.at(table.sh_link).sh_offset + symbol.st_name);
      const std::string name(rest.substr(0, rest.find('\0')));
      if (symbol.st_shndx == SHN_UNDEF && !name.empty()) fail(Fault::internal, "generated code needs {}", name);
      named[name] = symbol.st_value + (symbol.st_shndx < sections.size() ? sections[symbol.st_shndx].sh_addr : 0);
      addresses.push_back(static_cast<int64_t>(named[name]));
    }
  }

  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_RELA || sections.at(table.sh_info).sh_type != SHT_PROGBITS) continue;
    for (const Elf64_Rela& relocation : records<Elf64_Rela>(object, table)) {
      const size_t place = sections[table.sh_info].sh_addr + relocation.r_offset;
      const std::uint32_t word =
          relocated(records<std::uint32_t>(code.bytes, place, 4).front(), ELF64_R_TYPE(relocation.r_info),
                    static_cast<int64_t>(place), addresses.at(ELF64_R_SYM(relocation.r_info)) + relocation.r_addend);
      std::memcpy(&code.bytes[place], &word, sizeof word);
    }
  }
  for (size_t stage = 0; stage < program.stages.size(); ++stage)
    code.entries.push_back(named.at(function_name(program, stage)));
  return code;
}

}  // namespace cj::llvm
