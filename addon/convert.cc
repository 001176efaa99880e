#include "addon/convert.h"

#include <algorithm>
#include <cstring>
#include <unistd.h>

// In the order of `enum memory_form` and `enum group_kind`.
static const char *const MEMORY_FORMS[] = {"", "none", "bytes", "percent"};
static const char *const GROUP_KINDS[] = {"path",    "pod",  "named",       "beside", "all-users",
                                          "default", "user", "environment", "run",    "report"};

template <size_t count> static unsigned position(const char *const (&names)[count], Napi::Value name) {
  return std::find(names, names + count, c_string(name)) - names;
}

Environment::Environment(Napi::Value variables) {
  Napi::Object object = variables.As<Napi::Object>();
  for (Napi::Value name : items(object.GetPropertyNames())) {
    Napi::Value value = object.Get(name);
    if (!value.IsUndefined()) entries.push_back(c_string(name) + "=" + c_string(value));
  }
  for (std::string &entry : entries) pointers.push_back(entry.data());
  pointers.push_back(nullptr);
}

Path::Path(Napi::Value variables, Napi::Value library_folders)
    : environment(variables), found(static_cast<path *>(calloc(1, sizeof(path))), free) {
  std::vector<std::string> folders;
  std::vector<const char *> pointers;
  for (Napi::Value folder : items(library_folders)) folders.push_back(c_string(folder));
  for (const std::string &folder : folders) pointers.push_back(folder.c_str());
  pointers.push_back(nullptr);
  if (!found) throw std::bad_alloc();
  check(variables.Env(), "SETTINGS", path_find, environment.get(), pointers.data(), found.get());
}

Napi::Value to_js(Napi::Env env, const uuid &card) {
  char text[UUID_TEXT];
  uuid_format(&card, text);
  return to_js(env, text);
}

static Napi::Value memory_text(Napi::Env env, memory_limit limit) {
  char text[MEMORY_TEXT];
  memory_format(limit, text);
  return or_null(env, text);
}

Napi::Value memory_to_js(Napi::Env env, memory_limit limit) {
  if (!limit) return env.Null();
  // A damaged ledger may hold any form, and the shim takes an unknown one for no limit.
  bool bounded = memory_form(limit) == MEMORY_BYTES || memory_form(limit) == MEMORY_PERCENT;
  return Fields(env)
      .add("form", MEMORY_FORMS[bounded ? memory_form(limit) : MEMORY_NONE])
      .add("amount", memory_amount(limit))
      .add("text", memory_text(env, limit))
      .object();
}

memory_limit memory_from_js(Napi::Value limit) {
  if (limit.IsNull()) return 0;
  auto form = static_cast<enum memory_form>(position(MEMORY_FORMS, field(limit, "form")));
  return memory_of(form, field(limit, "amount").ToNumber().Int64Value());
}

Fields add_limits(Fields fields, Napi::Value memory, compute_limit compute) {
  return fields.add("memory", memory)
      .add("compute", or_null(memory.Env(), compute_percent(compute)))
      .add("strict", bool(compute & COMPUTE_STRICT));
}

static compute_limit compute_from_js(Napi::Value both) {
  return field(both, "compute").ToNumber().Uint32Value() | (field(both, "strict").ToBoolean() ? COMPUTE_STRICT : 0);
}

static Fields entry_fields(Napi::Env env, Napi::Value card, card_limits both) {
  return add_limits(Fields(env).add("card", card), memory_text(env, limits_memory(both)), limits_compute(both));
}

Napi::Value to_js(Napi::Env env, const limits &all) {
  Fields general = entry_fields(env, env.Null(), all.general);
  if (all.priority) general.add("priority", priority_name(all.priority));
  std::vector<Napi::Value> entries{general.object()};
  for (const limits_entry *card = all.cards; card < all.cards + all.count; card++) {
    Napi::Value name = card->index == NO_INDEX ? to_js(env, card->uuid) : to_js(env, card->index);
    entries.push_back(entry_fields(env, name, card->limits).object());
  }
  return to_js(env, entries);
}

static card_limits &place_for(limits &all, Napi::Value card) {
  if (card.IsNull()) return all.general;
  uuid name{};
  int index = card.IsNumber() ? card.ToNumber().Int32Value() : NO_INDEX;
  bool named = index != NO_INDEX || uuid_parse(c_string(card).c_str(), &name);
  if (limits_entry *entry = named ? limits_find_or_add(&all, index, &name) : nullptr) return entry->limits;
  throw coded_error(card.Env(), "USAGE", "cannot hold a limit for card " + c_string(card));
}

limits limits_from_js(Napi::Value entries) {
  limits all{};
  for (Napi::Value entry : items(entries)) {
    Napi::Value text = field(entry, "memory");
    memory_limit memory = 0;
    if (!text.IsNull()) check(entry.Env(), "USAGE", memory_parse, c_string(text).c_str(), DIALECT_COMMAND, &memory);
    place_for(all, field(entry, "card")) = limits_of(memory, compute_from_js(entry));
    Napi::Value priority = field(entry, "priority");
    if (priority.IsString()) check(entry.Env(), "USAGE", priority_parse, c_string(priority).c_str(), &all.priority);
  }
  return all;
}

Napi::Value to_js(Napi::Env env, const group &files) {
  std::vector<Napi::Value> saved_confs;
  for (const char *conf : files.saved_confs) saved_confs.push_back(or_null(env, conf));
  return Fields(env)
      .add("kind", GROUP_KINDS[files.kind])
      .add("name", or_null(env, files.name))
      .add("ledger", files.ledger)
      .add("isLocked", files.is_locked)
      .add("savedConfs", saved_confs)
      .add("installedConf", or_null(env, files.installed_conf))
      .add("fallbackConf", or_null(env, files.fallback_conf))
      .object();
}

template <size_t room> static void copy(char (&to)[room], Napi::Value from) {
  std::string text = from.IsNull() ? "" : c_string(from);
  if (text.size() >= room) {
    problem why;
    fail(&why, "'%.100s…' is too long; use a shorter path", text.c_str());
    throw coded_error(from.Env(), "LEDGER", why.text);
  }
  strcpy(to, text.c_str());
}

group group_from_js(Napi::Value object) {
  group files{};
  files.uid = geteuid();
  files.kind = static_cast<group_kind>(position(GROUP_KINDS, field(object, "kind")));
  copy(files.name, field(object, "name"));
  copy(files.ledger, field(object, "ledger"));
  std::vector<Napi::Value> saved_confs = items(field(object, "savedConfs"));
  for (size_t i = 0; i < min64(saved_confs.size(), SAVED_COPIES); i++) copy(files.saved_confs[i], saved_confs[i]);
  copy(files.fallback_conf, field(object, "fallbackConf"));
  copy(files.installed_conf, field(object, "installedConf"));
  return files;
}

std::string path_from_js(Napi::Value path) {
  char text[GROUP_PATH_MAX];
  copy(text, path);
  return text;
}
