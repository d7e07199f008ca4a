#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <string.h>

#include "cli/device.h"
#include "cli/terminal.h"

static const struct command *const commands[] = {
    &run_command,   &bench_command,    &explain_command, &build_command, &build_server_command, &futhark_server_command,
    &serve_command, &generate_command, &queue_command,   &cache_command};

static void print_overview(FILE *stream) {
  fputs("Kiln compiles graphs of tensor operations to fused native code.\n\nUsage: kiln COMMAND [ARGUMENT...]\n\n",
        stream);
  for (size_t i = 0; i < COUNT_OF(commands); i++) {
    fprintf(stream, "  %-16s%s\n", commands[i]->name, commands[i]->summary);
  }
  fputs(
      "\nA MODEL is an ONNX file, an AKG kernel description or a .kiln module.\n"
      "'kiln COMMAND --help' describes a command, and 'kiln --version' prints the version.\n\n"
      "Environment:\n"
      "  KILN_CACHE_DIR    Where compiled code is kept (default: kiln in XDG_CACHE_HOME or ~/.cache)\n"
      "  KILN_NUM_THREADS  Threads that run kernels (default: the CPUs that Kiln may use)\n"
      "  KILN_LOG          What the library logs on stderr: off, warning (the default) or info\n",
      stream);
}

static bool asks_for_help(const char *word) {
  return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static enum exit_status run_named(const char *name, int argc, char **argv) {
  for (size_t i = 0; i < COUNT_OF(commands); i++) {
    if (strcmp(commands[i]->name, name) != 0) continue;
    struct settings settings;
    enum exit_status status = options_parse(commands[i], argc, argv, &settings);
    if (status == EXIT_OK && !settings.help) status = choose_device(&settings);
    if (status != EXIT_OK) return status;
    if (!settings.help) return commands[i]->run(&settings);
    options_print_help(commands[i]);
    return EXIT_OK;
  }
  say("unknown %s '%s'; 'kiln --help' lists the commands", name[0] == '-' ? "option" : "command", name);
  return EXIT_USAGE;
}

static enum exit_status dispatch(int argc, char **argv) {
  if (argc < 2) {
    print_overview(stderr);
    return EXIT_USAGE;
  }
  if (strcmp(argv[1], "--version") == 0) {
    puts("kiln " KILN_VERSION);
    return EXIT_OK;
  }
  if (!asks_for_help(argv[1])) return run_named(argv[1], argc - 1, argv + 1);
  if (argc > 2) return run_named(argv[2], 2, (char *[]){argv[2], "--help", NULL});
  print_overview(stdout);
  return EXIT_OK;
}

static bool flush_results(void) {
  errno = 0;
  if (fflush(stdout) == 0 && !ferror(stdout)) return true;
  // A reader that leaves early, as head does, has no use for a message.
  if (errno != EPIPE) say("cannot write to standard output: %s", strerror(errno ? errno : EIO));
  return false;
}

int main(int argc, char **argv) {
  setlocale(LC_CTYPE, "C.UTF-8");
  // These failures are reported, and cleaned up after, like any other.
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  enum exit_status status = dispatch(argc, argv);
  progress_clear();
  return flush_results() || status != EXIT_OK ? (int)status : EXIT_FAILED;
}
