// Groups: which a process would join, and where their files are.
#include "addon/convert.h"

#include <cinttypes>
#include <dirent.h>
#include <pwd.h>

static Napi::Value find_path(Call call) {
  Napi::Env env = call.Env();
  Path found(call[0], call[1]);
  std::vector<group> groups;
  for (unsigned i = 0; i < found->count; i++) groups.push_back(found->levels[i].group);
  return Fields(env)
      .add("groups", groups)
      .add("installedFolder", or_null(env, found->installed_folder))
      .add("childrenFolder", found->children_folder)
      .object();
}

static Napi::Value named_group(Call call) {
  Environment environment(call[0]);
  site place;
  group files;
  check(call.Env(), "SETTINGS", site_find, environment.get(), environment_get(environment.get(), "VGPU_HOME"), &place);
  check(call.Env(), "SETTINGS", group_by_name, &files, &place, c_string(call[1]).c_str());
  return to_js(call.Env(), files);
}

static Napi::Value user_group(Call call) {
  group files;
  check(call.Env(), "SETTINGS", group_of_user, &files, call[0].ToNumber().Uint32Value(), c_string(call[1]).c_str());
  return to_js(call.Env(), files);
}

static Napi::Value find_user(Call call) {
  passwd entry, *user = nullptr;
  char strings[4096];
  getpwnam_r(c_string(call[0]).c_str(), &entry, strings, sizeof strings, &user);
  return user ? to_js(call.Env(), user->pw_uid) : call.Env().Null();
}

static Napi::Value user_name(Call call) {
  char name[GROUP_NAME_MAX + 1], home[GROUP_PATH_MAX];
  account_find(call[0].ToNumber().Uint32Value(), name, home);
  return to_js(call.Env(), std::string(name));
}

static Napi::Value container_suffix(Call call) {
  char text[24];
  snprintf(text, sizeof text, "%012" PRIx64, root_identity(c_string(call[0]).c_str()));
  return to_js(call.Env(), std::string(text));
}

static Napi::Value outer_variables(Call call) {
  Environment environment(call[0]);
  size_t text_bytes;
  std::vector<char *> entries(scope_kept_count(environment.get(), &text_bytes));
  std::vector<char> text(text_bytes);
  scope_keep(environment.get(), entries.data(), text.data());
  return to_js(call.Env(), std::vector<std::string>(entries.begin(), entries.end()));
}

static Napi::Value prepare_launch(Call call) {
  Path found(call[0], call[1]);
  check(call.Env(), "LEDGER", ledger_prepare_launch, &*found, call[2].ToBoolean().Value());
  char origin[ORIGIN_TEXT];
  site_format_origin(&found->site, c_string(call[3]).c_str(), origin);
  return to_js(call.Env(), origin);
}

static void make_folder(Call call) {
  group files = group_from_js(call[0]);
  check(call.Env(), "LEDGER", group_make_folder, &files);
}

// Node can read a part of a folder only at several times the cost.
static Napi::Value list_folder(Call call) {
  std::vector<std::string> names;
  uint32_t most = call[1].ToNumber();
  if (DIR *folder = opendir(c_string(call[0]).c_str())) {
    for (dirent *entry; names.size() < most && (entry = readdir(folder));) names.push_back(entry->d_name);
    closedir(folder);
  }
  return to_js(call.Env(), names);
}

void export_groups(Napi::Env env, Napi::Object exports) {
  exports["findPath"] = Napi::Function::New<find_path>(env);
  exports["namedGroup"] = Napi::Function::New<named_group>(env);
  exports["userGroup"] = Napi::Function::New<user_group>(env);
  exports["findUser"] = Napi::Function::New<find_user>(env);
  exports["userName"] = Napi::Function::New<user_name>(env);
  exports["containerSuffix"] = Napi::Function::New<container_suffix>(env);
  exports["outerVariables"] = Napi::Function::New<outer_variables>(env);
  exports["prepareLaunch"] = Napi::Function::New<prepare_launch>(env);
  exports["makeFolder"] = Napi::Function::New<make_folder>(env);
  exports["listFolder"] = Napi::Function::New<list_folder>(env);
}
