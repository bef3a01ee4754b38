# A mock of vitis-run, vitis_hls and vivado. It checks the arguments, runs the script with the vendor's commands
# defined, and writes reports with made-up figures. VENDOR_FAULT names a way to fail; VENDOR_COMPILE makes csim real.
# VENDOR_LATENCY is the latency that HLS needs. As in Vitis, a design of latency 0 has no port ap_clk.

set command [lindex $argv 0]
set expected_arguments [dict get {vitis-run {--mode hls --tcl} vitis_hls -f vivado {-mode batch -source}} $command]
if {[lrange $argv 1 end-1] ne $expected_arguments} {error "$command: wrong arguments: $argv"}
set script [lindex $argv end]
set fault [expr {[info exists env(VENDOR_FAULT)] ? $env(VENDOR_FAULT) : ""}]
set completed_steps {}
set files {}

proc write_file {path text {mode w}} {
    file mkdir [file dirname $path]
    set file [open $path $mode]
    puts $file $text
    close $file
}
proc record_step {name args} {
    foreach earlier $args {if {$earlier ni $::completed_steps} {error "$name comes before $earlier"}}
    lappend ::completed_steps $name
    write_file $::env(VENDOR_STEPS) $name a
}
proc require_file {path} {if {![file exists $path]} {error "no such file: $path"}}
proc get_option {arguments name} {lindex $arguments [lsearch $arguments $name]+1}

proc open_project {args} {set ::project [lindex $args end]; record_step project}
proc set_top {name} {set ::top $name; record_step top project}
proc open_solution {args} {set ::solution $::project/[lindex $args end]; record_step solution project}
proc set_part {name} {set ::part $name; record_step part solution}
proc create_clock {args} {
    set ::period [get_option $args -period]
    record_step clock
    if {$::command ne "vivado"} return
    if {[llength $args] % 2} {record_step clock_on_[lindex $args end]} else {record_step virtual_clock}
}
proc get_ports {pattern args} {
    if {$pattern ne "*"} {exec grep -qw $pattern {*}$::files}
    return $pattern
}
proc add_files {args} {
    foreach path [lindex $args [expr {[lindex $args 0] eq "-tb"}]] {
        require_file $path
        lappend ::files [file normalize $path]
    }
}
foreach name {config_compile config_schedule set_clock_uncertainty all_inputs all_outputs opt_design} {proc $name {args} {}}
proc set_input_delay {args} {record_step input_delay clock}
proc set_output_delay {args} {record_step output_delay clock}

proc csim_design {} {
    record_step csim top
    if {![info exists ::env(VENDOR_COMPILE)]} return
    set build [file normalize $::solution/csim/build]
    file mkdir $build
    foreach path [lsearch -all -inline -not $::files *.cpp] {file copy $path $build}
    set original_directory [pwd]
    cd $build
    exec g++ -std=c++14 -w -I $::env(VENDOR_HEADERS) {*}[lsearch -all -inline $::files *.cpp] -o csim.exe
    puts [exec ./csim.exe]
    cd $original_directory
}

proc csynth_design {} {
    record_step csynth top part clock
    if {$::fault eq "killed"} {exec kill -KILL [pid]}
    set latency [expr {[info exists ::env(VENDOR_LATENCY)] ? $::env(VENDOR_LATENCY) : 5}]
    foreach path [lsearch -all -inline $::files */$::top.cpp] {
        if {[regexp {#pragma HLS LATENCY min=(\d+)} [exec cat $path] -> minimum]} {
            set latency [expr {max($latency, $minimum)}]
        }
    }
    set xml "<profile><ReportVersion><Version>2025.1</Version></ReportVersion>
<UserAssignments><Part>$::part</Part><TargetClockPeriod>$::period</TargetClockPeriod></UserAssignments>
<PerformanceEstimates>
<SummaryOfTimingAnalysis><EstimatedClockPeriod>4.4</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfOverallLatency><Worst-caseLatency>$latency</Worst-caseLatency><Interval-max>1</Interval-max></SummaryOfOverallLatency>
</PerformanceEstimates>
<AreaEstimates><Resources><BRAM_18K>0</BRAM_18K><DSP>0</DSP><FF>22</FF><LUT>333</LUT></Resources></AreaEstimates>
</profile>"
    if {$::fault eq "cut off"} {set xml [string range $xml 0 end-30]}
    if {$::fault ne "no report"} {write_file $::solution/syn/report/${::top}_csynth.xml $xml}
    write_file $::solution/syn/verilog/$::top.v "module $::top ([expr {$latency ? "ap_clk, " : ""}]x); endmodule"
}

proc cosim_design {args} {
    record_step cosim csynth
    set status [expr {$::fault eq "cosim" ? "Fail" : "Pass"}]
    write_file $::solution/sim/report/${::top}_cosim.rpt "|      VHDL|        NA|\n|   Verilog|      $status|"
}

proc read_verilog {paths} {add_files $paths}
proc read_xdc {args} {source [lindex $args end]}
proc synth_design {args} {
    record_step synth clock
    set ::part [get_option $args -part]
    exec grep -q "^module [get_option $args -top] *(" {*}$::files
}
proc place_design {} {record_step place synth}
proc route_design {} {record_step route place}
proc format_header {} {return "| Tool Version : Vivado v.2025.1 (lin64)\n| Device       : $::part\n"}
proc report_utilization {args} {
    record_step utilization synth
    write_file [get_option $args -file] "[format_header]\nUtilization Design Information\n\nTable of Contents\n-----\n1. All\n\n1. All
+---+\n| Slice LUTs | 111 |\n| Slice Registers | 20 |\n| Block RAM Tile | 0 |\n| DSPs | 0 |\n+------+---+\n"
}
proc report_timing_summary {args} {
    record_step timing synth input_delay output_delay
    write_file [get_option $args -file] "[format_header]\nTiming Summary Report\n| Design Timing Summary\n  WNS(ns)  WHS(ns)\n  ---- ----
 -0.250 0.1\nTiming constraints are not met.\n| Clock Summary\nclk {0.000 1.000} $::period 1
| Intra Clock Table\n| Timing Details\n\n\n"
}

record_step $command
source $script
